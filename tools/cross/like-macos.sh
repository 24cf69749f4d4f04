#!/usr/bin/env bash
# Usage: like-macos.sh [PYTEST_ARG...]
# Runs the suite on Linux, as near to macOS as it gets: clang, thread-local storage that is freed
# before a key's destructor runs, condition variables, no coarse clock and no /proc.
. tools/cross/common.sh

need clang:clang unshare:util-linux
site=$PWD/build/like-macos/site
# Link-time optimisation would lose -femulated-tls.
build like-macos "$site" \
    Python_EXECUTABLE="$(command -v python)" CMAKE_C_COMPILER=clang PWQ_PORTABLE_PARKING=ON \
    CMAKE_C_FLAGS="-femulated-tls -DPWQ_NO_COARSE_CLOCK" CMAKE_C_FLAGS_RELEASE="-O1 -DNDEBUG" \
    PWQ_LINK_TIME_OPTIMIZATION=OFF

export PYTHONPATH=$site CC=clang
python -P -c "from pyworkq import _engine; assert _engine.__file__.startswith('$site')"
unshare --map-root-user --mount \
    sh -c 'mount -t tmpfs none /proc && exec python -P -m pytest "$@"' sh "$@"
