#!/usr/bin/env bash
# Usage: musl_python.sh VERSION PREFIX
# Builds CPython for musl from Debian's source, since neither Debian nor conda-forge has a build.
. tools/cross/common.sh
version=$1 prefix=$2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rm -rf "$prefix"
mkdir -p "$prefix/bin" "$scratch"/{sources,lists/partial,include/openssl,lib}
cd "$scratch"

# apt, on this system's mirrors but with lists of its own.
sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >sources/debian.sources
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$scratch/sources"
    -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" source --download-only "python$version"
tar xf ./*.orig.tar.?z

# Only these, so that nothing else of glibc's is found.
glibc=x86_64-linux-gnu
cp /usr/include/{zlib,zconf,sqlite3}.h /usr/include/$glibc/ffi{,target}.h include
cp /usr/include/{,$glibc/}openssl/*.h include/openssl
cp /usr/lib/$glibc/lib{ffi,z,sqlite3,ssl,crypto}.a lib
musl-gcc -O1 -c "$tools/glibc_names.c"

cat >"$prefix/bin/cc" <<'END'
#!/bin/sh
case $1 in *-print-multiarch) echo x86_64-linux-musl ;; *) exec musl-gcc "$@" ;; esac
END
chmod +x "$prefix/bin/cc"

cd Python-*
# Threads get 2 MB of stack, in place of musl's 128 kB, on which CPython's own recursion crashes.
./configure -q --prefix="$prefix" --build=x86_64-linux-musl --without-ensurepip --with-pkg-config=no \
    --with-openssl="$scratch" CC="$prefix/bin/cc" OPT="-O1 -DNDEBUG" \
    CPPFLAGS="-I$scratch/include" LDFLAGS="-L$scratch/lib -Wl,-z,stack-size=2097152" \
    LIBS="$scratch/glibc_names.o"
{
    sed '0,/^\*shared/s//*static/; /^_testinternalcapi/d' Modules/Setup.stdlib
    echo '*static*'
    echo _ctypes _ctypes/{_ctypes,callbacks,callproc,stgdict,cfield}.c -lffi \
        -DHAVE_FFI_{PREP_CIF_VAR,PREP_CLOSURE_LOC,CLOSURE_ALLOC}
} >Modules/Setup.local
make -s -j "$(nproc)" pybuilddir.txt platform
# Without setup.py, and without compiling the library.
make -s install PYTHON_FOR_BUILD=true &>install.log || { cat install.log; exit 1; }
touch "$prefix/.complete"
