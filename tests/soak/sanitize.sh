#!/bin/sh
# Builds the whole extension under one sanitizer, and runs the core tests and a short soak on it.
# Needs Linux and GCC. Usage: sanitize.sh address|thread VENV SOAK_SECONDS [PYTEST_ARG...]
#
# The interpreter is not instrumented, so the sanitizer's runtime is preloaded into it.
set -eu
kind=$1 venv=$(cd "$2" && pwd) seconds=$3
shift 3
folder=$venv/sanitize-$kind

case $kind in
address)
    flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
    runtime=libasan.so
    ;;
thread)
    # ThreadSanitizer sees the GIL, which is a pthread mutex. It cannot see the locks of an
    # uninstrumented free-threaded interpreter, and would report every access that they guard.
    if "$venv/bin/python" -c "import sys; sys.exit('t' not in sys.abiflags)"; then
        echo "ThreadSanitizer not run: it needs an interpreter with the GIL"
        exit 0
    fi
    flags=-fsanitize=thread
    runtime=libtsan.so
    # Its own data for a thread lies on that thread's stack, and is larger than this test's stacks.
    # It aborts a forked child whose new thread gets a vanished one's id. And without our exit hook,
    # the GIL's sampler and finalization share only a flag, which gives it no order to see.
    set -- -k "not needs_no_large_stack and not fork and not _clear" "$@"
    ;;
*)
    echo "unknown sanitizer '$kind': use address or thread" >&2
    exit 2
    ;;
esac

CC=gcc "$venv/bin/pip" install -q --no-build-isolation --no-deps --upgrade --target "$folder/site" \
    -Cbuild-dir="$folder/build" -Ccmake.build-type=Debug -Cinstall.strip=false \
    -Ccmake.define.CMAKE_C_FLAGS_DEBUG="-O1 -g1 -fno-omit-frame-pointer $flags" .

# Python's own allocator would hide a freed object from the sanitizer, but a free-threaded build
# allows no other. Leaks are for `make leaks`: the interpreter itself does not free everything.
if "$venv/bin/python" -c "import sys; sys.exit('t' in sys.abiflags)"; then
    export PYTHONMALLOC=malloc
fi
export PYTHONPATH="$folder/site"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS="halt_on_error=1 allocator_may_return_null=1 die_after_fork=0
    report_thread_leaks=0 suppressions='$PWD/tests/soak/tsan.supp'"

sanitized() {
    LD_PRELOAD=$(gcc -print-file-name=$runtime) "$venv/bin/python" "$@"
}

sanitized -c "from pyworkq import _engine; assert _engine.__file__.startswith('$folder')"
# A report goes to the real stderr, which pytest must leave alone: the process ends right after it.
sanitized -P -m pytest -q --capture=sys -m "not measures_memory" "$@"
sanitized -m tests.soak.soak --seed 1 --seconds "$seconds"
