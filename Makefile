# Every target sets up what it needs in $(VENV). For another interpreter, set both:
#   make test PYTHON=python3.14t VENV=.venv-3.14t
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# The tests start hundreds of interpreters, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# The tests mostly wait, so more processes than processors pay. JOBS=0 runs them in pytest's own.
JOBS ?= 4
PARALLEL := -n $(JOBS) --dist worksteal

SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find csrc pyworkq -type f -not -path '*/__pycache__/*')
C_FILES = $(shell git ls-files '*.c' '*.h' '*.cpp' '*.hpp')

.PHONY: install dev demo test test-quick test-cross test-ecosystem test-like-macos \
	test-native wheels test-c explore mutants lint format clean

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile scikit-build-core cython cython-cmake cmake ninja
	touch $@

# Without build isolation, a rebuild compiles only what has changed.
$(VENV)/wheel: $(VENV)/.created $(SOURCES)
	@echo "Building pyworkq"
	rm -rf $@ $@.new
	$(BIN)/pip wheel -q --no-build-isolation --no-deps -Cbuild-dir=$(VENV)/build -w $@.new .
	mv $@.new $@ && touch $@

# A second environment of the same interpreter can take the first one's.
WHEEL ?= $(VENV)/wheel

$(VENV)/.installed: $(WHEEL) | $(VENV)/.created
	$(BIN)/pip install -q --no-deps --force-reinstall $(WHEEL)/*.whl
	touch $@

# The packages of one extra in pyproject.toml.
.PRECIOUS: $(VENV)/.extra-%
$(VENV)/.extra-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))\
	['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/pip install -q --no-compile -r $@.txt
	touch $@

install: $(VENV)/.installed

# The quick loop: an unoptimised build, which any other target replaces with an optimised one.
dev: $(VENV)/.created $(VENV)/.extra-test
	rm -f $(VENV)/.installed
	$(BIN)/pip install -q --no-build-isolation --no-deps --force-reinstall \
		-Cbuild-dir=$(VENV)/build-dev -Ccmake.build-type=None -Cinstall.strip=false .

test-quick: dev
	$(BIN)/pytest $(PARALLEL) -m "not slow" $(PYTEST_ARGS)

demo: install
	$(BIN)/pyworkq bench

test: install $(VENV)/.extra-test
	$(BIN)/pytest $(PARALLEL) $(PYTEST_ARGS)

# The C core alone: see tests/c/README.md.
build/c/build.ninja: | $(VENV)/.created
	$(BIN)/cmake -S tests/c -B build/c -G Ninja

test-c: build/c/build.ninja
	$(BIN)/cmake --build build/c --target stress
	$(BIN)/ctest --test-dir build/c -R ^stress -j 2 --output-on-failure

# With cffi, numba, NumPy and SciPy, whose tests `make test` skips.
test-native: install $(VENV)/.extra-test $(VENV)/.extra-test-native
	$(BIN)/pytest $(PARALLEL) tests/native $(PYTEST_ARGS)

# anyio's own tests are only in its source package.
$(VENV)/anyio-source: $(VENV)/.extra-test-ecosystem
	rm -rf $@ && mkdir $@
	$(BIN)/pip download -q --no-deps --no-binary anyio -d $@ $$($(BIN)/pip freeze | grep ^anyio==)
	tar xf $@/*.tar.gz -C $@ --strip-components 1

test-ecosystem: install $(VENV)/.extra-test $(VENV)/anyio-source
	$(BIN)/pytest $(PARALLEL) tests/ecosystem $(PYTEST_ARGS)

# Other platforms, under emulators: see docs/platforms.md. test-cross-X is the Python suite, and
# stress-cross-X the C stress tests.
EMULATED := windows aarch64 musl

test-cross: $(EMULATED:%=test-cross-%) $(EMULATED:%=stress-cross-%) test-like-macos \
	build-cross-macos build-cross-clang-cl

test-cross-%: $(VENV)/.extra-test-cross
	tools/cross/$*.sh $(PARALLEL) $(PYTEST_ARGS)

test-like-macos: $(VENV)/.extra-test
	tools/cross/like-macos.sh $(PARALLEL) $(PYTEST_ARGS)

# Compilers whose output nothing here can run.
build-cross-%: $(VENV)/.extra-test-cross
	tools/cross/$*.sh

CROSS_aarch64 := Linux aarch64 aarch64-linux-gnu-gcc qemu-aarch64-static
CROSS_musl := Linux x86_64 musl-gcc env
CROSS_windows := Windows AMD64 x86_64-w64-mingw32-gcc-posix wine

# Windows has no alarm(), and this makes it do nothing: ctest's timeout ends a hang instead.
stress-cross-windows: export CFLAGS := -D_POSIX -D__USE_MINGW_ALARM
stress-cross-%: export WINEPREFIX := $(abspath .toolchain/wine)
stress-cross-%: | $(VENV)/.created
	mkdir -p .toolchain
	$(BIN)/cmake -S tests/c -B build/stress-$* -G Ninja -DCMAKE_EXE_LINKER_FLAGS=-static $(join \
	-DCMAKE_SYSTEM_NAME= -DCMAKE_SYSTEM_PROCESSOR= -DCMAKE_C_COMPILER= \
	-DCMAKE_CROSSCOMPILING_EMULATOR=,$(CROSS_$*))
	$(BIN)/cmake --build build/stress-$* --target stress-plain-futex stress-plain-portable
	$(BIN)/ctest --test-dir build/stress-$* -R ^stress-plain -j 2 --timeout 600 --output-on-failure

# An sdist and, from it, a tested wheel for each interpreter, in wheelhouse/.
PYTHONS ?= python3.11 python3.12 python3.13 python3.14 python3.14t python3.15

wheels: $(VENV)/.extra-wheels
	SUITE_ARGS="$(PARALLEL) $(PYTEST_ARGS)" tools/wheels.sh $(PYTHONS)

# Long checks of the whole extension: see tests/soak/README.md.
SOAK_SECONDS ?= 600
LEAK_TASKS ?= 10000000
SANITIZERS ?= address thread
SANITIZE_SECONDS ?= 20
SANITIZE_TESTS ?= tests/aio/test_asyncio.py tests/groups tests/native tests/options tests/pool \
	tests/queues/test_queues.py $(patsubst %,tests/executor/test_%.py,executor future map signals wait)
.PHONY: soak leaks sanitize

soak: install $(VENV)/.extra-test
	$(BIN)/python -m tests.soak.soak --seconds $(SOAK_SECONDS) $(if $(SEED),--seed $(SEED))
	$(BIN)/python -m tests.soak.processes --seconds $(SOAK_SECONDS) $(if $(SEED),--seed $(SEED))

leaks: install $(VENV)/.extra-test
	$(BIN)/python -m tests.soak.leaks --tasks $(LEAK_TASKS)

sanitize: $(VENV)/.extra-test
	for kind in $(SANITIZERS); do \
		tests/soak/sanitize.sh $$kind $(VENV) $(SANITIZE_SECONDS) $(PARALLEL) $(SANITIZE_TESTS) \
			|| exit; \
	done

explore: build/c/build.ninja
	$(BIN)/cmake --build build/c --target explore
	$(BIN)/ctest --test-dir build/c -R ^explore -j 2 --output-on-failure

mutants: | $(VENV)/.created
	$(BIN)/python tests/c/mutants.py

# The benchmarks, beside every peer that installs: see docs/benchmarks.md.
OTHER_RUNS ?=
.PHONY: bench bench-run

$(VENV)/.peers: $(VENV)/.extra-bench
	-$(BIN)/pip install -q --no-build-isolation fastthreadpool
	-$(BIN)/pip install -q --only-binary :all: numba
	-$(BIN)/pip install -q --only-binary :all: nblf-queue
	touch $@

bench-run: install $(VENV)/.peers
	$(BIN)/pytest $(or $(PYTEST_ARGS),bench) -q --timeout 0 --benchmark-quiet \
		--benchmark-json $(VENV)/bench.json

bench: bench-run
	$(BIN)/python -m bench.report $(if $(PYTEST_ARGS),--keep) $(VENV)/bench.json $(OTHER_RUNS)

lint: install $(VENV)/.extra-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint $(shell git ls-files 'pyworkq/*.pyx' '*.pxi' '*.pxd')
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/python tools/check_layers.py
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-missing-stub pyworkq._engine

format: $(VENV)/.extra-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

clean:
	rm -rf .venv* build dist wheelhouse
