PYTHON ?= python3.15
VENV ?= .venv
BIN = $(VENV)/bin
# Several peers have no build for Python 3.15, so the benchmarks run all peers in an environment of their own.
PEER_PYTHON ?= python3.14
PEER_VENV ?= .venv-peers
PIP_INSTALL = -m pip install --quiet --constraint constraints.txt
# Each core runs a test process already. Idle BLAS and OpenMP threads would spin on the others' cores.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 FASTML_NUM_THREADS=2 $(BIN)/pytest -q -n auto --dist worksteal

.PHONY: demo docs test test-slow lint bench bench-sweep bench-optimum

demo: $(VENV)/.base
	$(BIN)/python examples/flights.py
	$(BIN)/fastml evaluate examples/flights.csv.gz --label late --score hour --baseline distance \
		--group aircraft --by airport --metric auc --metric group_auc --require 'auc.delta_low>0' --html report.html

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow'

# The Dask cluster, process hosts and callers in Numba, and then the kernels at the vector widths that `make test` did not use.
test-slow: $(VENV)/.dev
	$(PYTEST) -m slow --dist loadfile
	$(WIDTH_16) NUMBA_BOUNDSCHECK=1 $(PYTEST) $(KERNEL_TESTS) $(BOUNDS_TESTS)
	$(if $(HAS_AVX512),$(WIDTH_32) $(PYTEST) $(KERNEL_TESTS),$(WIDTH_64) $(PYTEST) $(KERNEL_TESTS) $(NARROW_TESTS))

HAS_AVX512 = $(shell grep -qsw avx512f /proc/cpuinfo && echo yes)
# These two passes check logic, not speed, so LLVM may optimize less.
WIDTH_16 = NUMBA_OPT=1 NUMBA_CPU_NAME=generic
WIDTH_64 = NUMBA_OPT=1 FASTML_VECTOR_BYTES=64
WIDTH_32 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+popcnt
BOUNDS_TESTS = tests/test_limits.py tests/test_against_peers.py tests/test_compiled.py
NARROW_TESTS = tests/inputs/test_narrow_dtypes.py
KERNEL_TESTS = tests/metrics tests/information tests/cluster tests/mixture tests/linear/test_gradient.py \
	tests/evaluation/test_values.py tests/ranking tests/runtime/test_simd.py tests/runtime/test_simd_operations.py \
	tests/runtime/test_elementary.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.docs
	$(BIN)/zensical build --clean --strict

bench bench-sweep bench-optimum: export FASTML_PEER_PYTHON = $(abspath $(PEER_VENV))/bin/python

# Pass pytest options in ARGS, such as ARGS="-k Group".
bench: $(VENV)/.bench $(PEER_VENV)/.peers
	mkdir -p .benchmarks
	$(BIN)/pytest -q benchmarks/test_peers.py --benchmark-quiet --benchmark-json .benchmarks/latest.json $(ARGS)
	$(BIN)/python -m benchmarks.report .benchmarks/latest.json

bench-sweep: $(VENV)/.bench $(PEER_VENV)/.peers
	$(BIN)/python -m benchmarks.sweep $(ARGS)

bench-optimum: $(VENV)/.bench $(PEER_VENV)/.peers
	mkdir -p .benchmarks
	$(BIN)/python -m benchmarks.optimum $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --editable '.[cli]'
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --editable '.[all]' --group $*
	touch $@

$(PEER_VENV)/.peers: pyproject.toml constraints.txt
	$(PEER_PYTHON) -m venv $(PEER_VENV)
	$(PEER_VENV)/bin/python $(PIP_INSTALL) --group peers
	touch $@
