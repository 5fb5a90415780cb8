# Paths are relative, so the checkout's own path may contain spaces.
PYTHON ?= $(shell cat .python-version)
CONDA ?= micromamba
VENV = .venv
RUN = $(VENV)/bin/python -m
UV_VENV = .venv-uv
UV = $(UV_VENV)/bin/uv
UV_VERSION = 0.14.1

# A module is compiled when it is first imported. Unless the result is written, every start compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo sample test lint benchmark lock test-mmdet test-slurm test-browser

install: $(VENV)/installed

demo: install
	$(RUN) vlodtta_lib run --profile demo

sample: install
	$(RUN) vlodtta_lib run --profile sample

# Two processes of one thread each finish sooner than one process of two.
test: install
	OMP_NUM_THREADS=1 $(RUN) pytest --numprocesses auto --dist loadfile

lint: install
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(VENV)/bin/lint-imports --no-cache
	$(RUN) mypy

benchmark: install
	$(RUN) benchmarks $(NAMES)

# Pins the latest release of every dependency.
lock: | $(UV)
	$(UV) pip compile pyproject.toml --extra dev --group headless --universal --python-version $(PYTHON) \
		--upgrade --no-header --no-annotate --quiet --output-file requirements-lock.txt

test-mmdet: .venv-mmdet/bin/python
	.venv-mmdet/bin/python -m pytest tests/detection/test_mmdet.py

# As root, with Debian's slurmctld, slurmd, slurm-client and iproute2.
test-slurm: install
	$(VENV)/bin/python tests/experiments/slurm.py

test-browser: install
	@command -v chromium >/dev/null || { echo "Chromium is needed on PATH: apt-get install chromium"; exit 1; }
	$(RUN) pytest tests/browser/check_*.py

.venv-mmdet/bin/python:
	$(CONDA) env create --yes --prefix ./.venv-mmdet --file environment-mmdet.yml

$(VENV)/installed: pyproject.toml requirements-lock.txt | $(VENV)/bin/python $(UV)
	$(UV) pip install --python $(VENV) --no-deps --requirements requirements-lock.txt --editable .
	touch $@

# uv downloads the interpreter if this machine has none of that version.
$(VENV)/bin/python: | $(UV)
	$(UV) venv --python $(PYTHON) $(VENV)

$(UV):
	python3 -m venv $(UV_VENV)
	$(UV_VENV)/bin/python -m pip install --quiet uv==$(UV_VERSION)
