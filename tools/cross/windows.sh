#!/usr/bin/env bash
# Usage: windows.sh [PYTEST_ARG...]
# Builds the extension with mingw-w64, and runs the suite on Windows' CPython under Wine.
. tools/cross/common.sh

compiler=x86_64-w64-mingw32-gcc-posix
need $compiler:gcc-mingw-w64-x86-64-posix "wine:wine and wine64"
fetch_python win-64
site=$prefix/Lib/site-packages
install_test_packages "$site" x86_64-pc-windows-msvc numba scipy

# Wine 8 hangs in WMI and lacks CopyFile2. The stdlib can do without both.
rm -f "$prefix/DLLs/_wmi.pyd"
echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$site/wine.pth"
$compiler -shared "$tools/process_prng.c" -o "$prefix/bcryptprimitives.dll"

abi=${python_version/./}
build "windows-$python_version" "$site" Python_SOABI="cp$abi-win_amd64" \
    CMAKE_SYSTEM_NAME=Windows CMAKE_SYSTEM_PROCESSOR=AMD64 CMAKE_C_COMPILER=$compiler \
    CMAKE_MODULE_LINKER_FLAGS=-static Python_INCLUDE_DIR="$prefix/include" \
    Python_LIBRARY="$prefix/libs/python$abi.lib"

export WINEPREFIX=$toolchains/wine WINEDEBUG=-all
export WINEDLLOVERRIDES="winedbg.exe=d;ucrtbase=n,b" # Microsoft's C library: NumPy needs all of it
export WINEPATH="Z:$prefix;Z:$prefix/Library/bin"
export CC="python Z:$tools/on_host.py $compiler -static"
trap 'wineserver --kill || true' EXIT
# CPython cannot start on Wine's handles for a file or a terminal.
: | wine "$prefix/python.exe" -P -m pytest "$@" 2>&1 | cat
