# `make setup FAISS=gpu` installs faiss-gpu instead.
FAISS ?= cpu
BIN := .venv/bin
OWN_UV := .uv/bin/uv
UV ?= $(or $(shell command -v uv),$(OWN_UV))
# Without bytecode, every Ray worker would compile torch and transformers at its start.
INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode --constraints constraints.txt

.PHONY: setup uv minio demo bytecode test test-slow lint peers pins gpu-check

setup: .venv/installed

uv: $(filter $(OWN_UV),$(UV))

# In this folder, pyenv's python3 would obey .python-version, and fail if that is not installed.
$(OWN_UV):
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | uv
	$(UV) venv --quiet --clear --seed .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | uv
	$(INSTALL) --quiet --editable ".[$(FAISS),dev]"
	touch $@

# The S3 server of the tests, which skip what needs it if it is missing.
CONDA ?= micromamba
minio: .minio/bin/minio
.minio/bin/minio:
	$(CONDA) create --quiet --yes --prefix "$(CURDIR)/.minio" --channel conda-forge minio-server

demo: setup
	$(BIN)/adaptmt run jobs/demo.yaml

# The tests start many processes, and PYTHONDONTWRITEBYTECODE would have each compile the package.
bytecode: setup
	$(BIN)/python -m compileall -q platform

test: bytecode
	$(BIN)/pytest

test-slow: bytecode
	$(BIN)/pytest -m slow

peers: setup uv
	$(INSTALL) --quiet --editable ".[peers]"

# A GPU image brings its own torch, so this installs nothing. TINY=--tiny rehearses it on a CPU.
gpu-check: export PYTHONPATH := platform:$(PYTHONPATH)
gpu-check: PYTHON := $(or $(wildcard $(BIN)/python),python3)
gpu-check:
	$(PYTHON) -m pytest tests/test_gpu.py --numprocesses auto --maxprocesses 8 --dist load
	$(PYTHON) benchmarks/gpu.py $(TINY)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The comments at the top stay. CUDA's packages are left out, since each build of torch pins its own.
pins: uv
	pins=$$($(UV) pip compile pyproject.toml --all-extras --upgrade --universal \
		--no-header --no-annotate) && comments=$$(grep '^#' constraints.txt) && \
		printf '%s\n' "$$comments" "$$pins" | grep -Ev '^(cuda-|nvidia-|triton=)' > constraints.txt
