#!/usr/bin/env bash
# Usage: musl.sh [PYTEST_ARG...]
# Builds the extension against musl, and runs the suite on a CPython that is built against it too.
. tools/cross/common.sh

need musl-gcc:musl-tools
python_version=3.11 # Debian 12's
prefix=$toolchains/musl-$python_version
[ -e "$prefix/.complete" ] || tools/cross/musl_python.sh $python_version "$prefix"
site=$prefix/lib/python$python_version/site-packages
install_test_packages "$site" x86_64-unknown-linux-musl # this interpreter cannot import NumPy
build musl "$site" Python_SOABI="cpython-${python_version/./}-x86_64-linux-musl" \
    CMAKE_SYSTEM_NAME=Linux CMAKE_SYSTEM_PROCESSOR=x86_64 CMAKE_C_COMPILER=musl-gcc \
    Python_INCLUDE_DIR="$prefix/include/python$python_version"

# Tests load zlib with ctypes, and musl does not look among glibc's libraries.
ln -sf /lib/x86_64-linux-gnu/libz.so.1 "$prefix/lib"
LD_LIBRARY_PATH=$prefix/lib "$prefix/bin/python3" -P -m pytest "$@"
