PYTHON ?= python3

.PHONY: demo test lint docs bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/flights.py

test: .venv-test/ready
	.venv-test/bin/python -m pytest -q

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

# Each environment is named after the extra that it installs.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
