#!/usr/bin/env bash
# Usage: aarch64.sh [PYTEST_ARG...]
# Builds the extension for Linux on aarch64, and runs the suite under qemu-user.
. tools/cross/common.sh

compiler=aarch64-linux-gnu-gcc
qemu=qemu-aarch64-static # Debian 12's other build aborts when a forked child starts a thread
need "$compiler:gcc-aarch64-linux-gnu and libc6-dev-arm64-cross" $qemu:qemu-user-static
fetch_python linux-aarch64
site=$prefix/lib/python$python_version/site-packages
install_test_packages "$site" aarch64-manylinux_2_28 numba scipy
build "aarch64-$python_version" "$site" Python_SOABI="cpython-${python_version/./}-aarch64-linux-gnu" \
    CMAKE_SYSTEM_NAME=Linux CMAKE_SYSTEM_PROCESSOR=aarch64 CMAKE_C_COMPILER=$compiler \
    Python_INCLUDE_DIR="$prefix/include/python$python_version"

# This becomes sys.executable, so that tests can start interpreters without binfmt_misc. The
# processor has the atomics of Armv8.1, and no pointer authentication, which is slow to emulate.
cat >"$prefix/bin/emulated-python" <<END
#!/bin/sh
exec $qemu -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "\$0" "$prefix/bin/python3" "\$@"
END
chmod +x "$prefix/bin/emulated-python"
# The size of a process here includes the code that qemu has translated.
CC=$compiler "$prefix/bin/emulated-python" -P -m pytest --timeout 600 \
    -m "not measures_memory and not needs_real_kernel" "$@"
