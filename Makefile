# Each target makes what it needs, starting with a virtual environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := $(BIN)/python -m pytest -q -rs -n 2 --dist loadfile
# Many crawls each, and little that depends on the versions of Python and Scrapy.
LONG := tests/fuzz $(patsubst %,tests/test_%.py,auto command example_project faults launching load \
	scrapy_features shared_state trees) $(patsubst %,tests/exactness/test_%.py,components corners \
	effects hardships identity process_state real_patterns routes transactions undetected)

# Scrapy's cookie middleware would download the public suffix list.
export TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS :=
# Tests start hundreds of interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-neighbours test-all test-windows fuzz coverage lint bench soak

demo: $(VENV)/.has-test
	cd example_project && $(BIN)/scrapy crawl ratings -O $(abspath $(VENV))/products.jsonl \
		-s SQLITE_DATABASE=$(abspath $(VENV))/products.sqlite
	@echo; head -n 3 $(VENV)/products.jsonl | cut -c 1-160
	@echo "... $$(wc -l < $(VENV)/products.jsonl) products in $(VENV)/products.jsonl and $(VENV)/products.sqlite"

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(addprefix --ignore=,$(LONG)) $(ARGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow $(ARGS)
	$(PYTEST) -m "not slow" $(LONG) $(ARGS)

# Needs redis-server and chromium on the PATH, and fails without them.
test-neighbours: $(VENV)/.has-test $(VENV)/.has-neighbours
	$(PYTEST) tests/neighbours $(ARGS)

test-all: test test-slow test-neighbours

# Under Wine. The first run installs it with apt, and a Windows Python with micromamba.
test-windows: $(VENV)/.has-test
	$(BIN)/python .ci/windows.py $(VENV)-windows $(ARGS)

fuzz: $(VENV)/.has-test
	$(BIN)/python -m tests.fuzz $(ARGS)

coverage: $(VENV)/.has-test $(VENV)/.has-coverage
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q $(or $(ARGS),-n 2 --dist loadfile -m "not slow"); \
	status=$$?; $(BIN)/coverage combine -q && $(BIN)/coverage report && exit $$status

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.soak $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: setup.cfg | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -q -e ".[$*]" $(PINS)
	touch $@
