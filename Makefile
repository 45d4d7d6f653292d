PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs quick test test-lowest

demo: $(VENV)/.installed
	$(BIN)/metamed demo

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

# The tests that are not marked slow.
quick: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile -m "not slow"

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests, with every direct dependency at its lower bound. It downloads an older torch.
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(VENV)-lowest/bin/python -m pip install --quiet uv
	$(VENV)-lowest/bin/uv pip install --quiet --python $(VENV)-lowest/bin/python --resolution lowest-direct --editable '.[all]'
	$(VENV)-lowest/bin/uv pip install --quiet --python $(VENV)-lowest/bin/python httpx hypothesis optuna playwright pytest pytest-xdist
	$(VENV)-lowest/bin/pytest --numprocesses 2 --dist loadfile -W ignore::DeprecationWarning $(TESTS)

$(VENV)/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
