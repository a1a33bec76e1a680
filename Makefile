BIN := .venv/bin
MAKEFLAGS += --jobs=2

.PHONY: demo install test test-slow lint lowest

demo: .venv/installed  ## simulate a log, train, and serve on http://127.0.0.1:8000
	$(BIN)/clickprior demo

install: .venv/installed  ## put clickprior, with training, in .venv

test: lint .tools/installed  ## everything that CI runs
	$(BIN)/pytest -n 3 --dist loadfile -m "not slow"

test-slow: .venv/developer .tools/installed  ## the tests that train for long
	$(BIN)/pytest -n 2 -m slow

lint: .venv/developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lowest: .venv/developer .tools/installed  ## the tests again, on the oldest versions that pyproject.toml allows
	scripts/test-lowest.sh

# This runs before any rule, so that the rules see a .venv that has been emptied.
ifneq ($(shell PYTHON='$(PYTHON)' scripts/make-venv.sh >&2 && echo ready),ready)
$(error There is no working .venv)
endif

.venv/installed: pyproject.toml
	scripts/install-torch.sh $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[train]'
	touch $@

.venv/developer: .venv/installed
	$(BIN)/pip install --quiet --no-compile --editable '.[train,s3,dev]'
	touch $@

.tools/installed: scripts/install-tools.sh
	scripts/install-tools.sh
	touch $@
