#!/usr/bin/env bash
# Compiles every source as clang-cl does for MSVC's ABI, through the branches that MSVC would take.
# It links nothing, and is a second opinion only: Microsoft's compiler and headers are not here.
. tools/cross/common.sh

headers=/usr/share/mingw-w64/include
need clang:clang x86_64-w64-mingw32-gcc-posix:gcc-mingw-w64-x86-64-posix
fetch_python win-64

engine=pyworkq/_engine
folders=(csrc pyworkq/include $engine/base $engine/api $engine/api/native $engine/api/queues)
mkdir -p build/clang-cl
cython "${folders[@]/#/-I}" $engine.pyx -o build/clang-cl/engine.c

compile() {
    clang --driver-mode=cl --target=x86_64-pc-windows-msvc /c /Fobuild/clang-cl/ /std:c11 -mcx16 \
        /WX /FI"$tools/mingw_as_sdk.h" -imsvc $headers -imsvc "$prefix/include" \
        "${folders[@]/#//I}" "$@"
}

# Our own C must be standard, so that MSVC misses no extension and truncates no enumerator.
compile /W4 -Wpedantic -Wvla -Wshorten-64-to-32 -Wno-language-extension-token -Wno-unused-parameter \
    csrc/{containers,native,pool}/*.c csrc/os/{spin,windows}.c $engine/base/*.c $engine/api/*/*.c
# Cython marks what it leaves unused only for GCC.
compile /W3 -Wmicrosoft -Wshorten-64-to-32 -Wno-unused build/clang-cl/engine.c
echo "clang-cl has no complaint"
