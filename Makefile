PYTHON ?= python3

.PHONY: demo test bounds oldest lint docs bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/flights.py

test: .venv-test/ready
	.venv-test/bin/python -m fastprob.warmup
	OPENBLAS_NUM_THREADS=1 .venv-test/bin/python -m pytest -q --numprocesses logical --maxprocesses 4 --dist worksteal

# Numba's cache does not tell checked code from unchecked, so this has its own.
bounds: .venv-test/ready
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv-test/checked-kernels \
		.venv-test/bin/python -m pytest -q --ignore tests/kernels/test_builds.py $(ARGS)

# Old libraries use what their own newer dependencies have deprecated.
oldest: .venv-oldest/ready
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-oldest/kernels \
		.venv-oldest/bin/python -m pytest -q -W ignore::DeprecationWarning $(ARGS)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

docs: .venv-test/ready
	.venv-test/bin/mkdocs build --strict

# A pinned OpenBLAS kernel would slow the rivals.
bench: .venv-bench/ready
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m pytest -q -W ignore benchmarks \
		--benchmark-quiet $(ARGS)

# The lowest versions that pyproject.toml allows a user, with the newest test tools that suit them.
.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/uv pip compile --quiet --python .venv-oldest --resolution lowest-direct pyproject.toml \
		--extra arrow --extra dask --extra formula --extra plot --output-file .venv-oldest/lowest.txt
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --constraint .venv-oldest/lowest.txt --editable ".[test]"
	touch $@

# Each other environment is named after the extra that it installs.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
