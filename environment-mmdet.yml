# The mmdet back end needs an older Python, torch and transformers than the rest of the workbook, so it
# lives apart, with what the detection half imports. `make test-mmdet` builds this in .venv-mmdet.
name: vlodtta-mmdet
channels:
  - conda-forge
dependencies:
  - python=3.12
  - mmdet=3.3.0
  - mmcv=2.2.0
  - mmengine=0.10.7
  - pytorch=2.9
  - torchvision
  - transformers<5
  - hypothesis
  - numba
  - pandas
  - platformdirs
  - pooch
  - pydantic
  - pytest
  - scikit-image
  - scikit-learn
  - tabulate
  - tenacity
  - pip
  - pip:
      - imagecorruptions-imaug>=1.1.5
