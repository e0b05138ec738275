PYTHON ?= python3
TESTS = not slow

.PHONY: demo test test-all lint install

demo: install
	.venv/bin/coteach run

test: install
	.venv/bin/pytest --numprocesses 2 -m '$(TESTS)'

test-all:
	$(MAKE) test TESTS=

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet $(PIP_OPTIONS) --editable '.[dev]'
	touch $@
