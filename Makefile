# Every target sets up what it needs in $(VENV). For another interpreter, set both:
#   make test PYTHON=python3.14t VENV=.venv-3.14t
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find csrc pyworkq -type f -not -path '*/__pycache__/*')
C_FILES = $(shell git ls-files '*.c' '*.h' '*.cpp' '*.hpp')

.PHONY: install demo test test-c lint format clean

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q scikit-build-core cython cython-cmake cmake ninja
	touch $@

# Without build isolation, a rebuild compiles only what has changed.
$(VENV)/.installed: $(VENV)/.created $(SOURCES)
	@echo "Building pyworkq"
	$(BIN)/pip install -q --no-build-isolation --no-deps -Cbuild-dir=$(VENV)/build .
	touch $@

# The packages of one extra in pyproject.toml.
$(VENV)/.extra-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))\
	['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/pip install -q -r $@.txt
	touch $@

install: $(VENV)/.installed

demo: install
	$(BIN)/pyworkq bench

test: install $(VENV)/.extra-test
	$(BIN)/pytest $(PYTEST_ARGS)

# The C core alone: see tests/c/README.md.
build/c/build.ninja: | $(VENV)/.created
	$(BIN)/cmake -S tests/c -B build/c -G Ninja

test-c: build/c/build.ninja
	$(BIN)/cmake --build build/c --target stress
	$(BIN)/ctest --test-dir build/c -R ^stress -j 2 --output-on-failure

lint: install $(VENV)/.extra-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint pyworkq/_core/*.pyx pyworkq/_core/*.pxi $(shell git ls-files '*.pxd')
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-missing-stub pyworkq._engine

format: $(VENV)/.extra-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

clean:
	rm -rf .venv* build dist wheelhouse
