# conda env create -f environment.yml && conda activate vlodtta
# The packages are declared in pyproject.toml. mmdet cannot share them: see environment-mmdet.yml.
name: vlodtta
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[dev]
