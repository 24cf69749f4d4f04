# What the scripts in this folder share. Each runs from the project's root, through make, which puts
# the build tools on PATH. See docs/platforms.md.
set -euo pipefail

tools=$PWD/tools/cross
toolchains=$PWD/.toolchain
python_version=${CROSS_PYTHON:-3.13}

# need PROGRAM:PACKAGE...
need() {
    local each
    for each in "$@"; do
        if ! command -v "${each%:*}" >/dev/null; then
            echo "Cannot find ${each%:*}. Install ${each#*:}: see docs/platforms.md." >&2
            exit 2
        fi
    done
}

# fetch_python CONDA_PLATFORM sets $prefix to where that platform's CPython is.
fetch_python() {
    prefix=$toolchains/$1-$python_version
    [ -e "$prefix/.complete" ] && return
    need micromamba:micromamba
    rm -rf "$prefix"
    CONDA_OVERRIDE_OSX=11.0 micromamba create -q -y -p "$prefix" --platform "$1" --no-pyc \
        -c conda-forge "python=$python_version"
    touch "$prefix/.complete"
}

# build NAME SITE CMAKE_SETTING=VALUE... installs the package in the folder SITE.
build() {
    local name=$1 site=$2
    shift 2
    echo "Building pyworkq for $name"
    rm -rf "$site"/pyworkq "$site"/pyworkq-*.dist-info
    pip install -q --no-build-isolation --no-deps --no-compile --upgrade --target "$site" \
        -Cbuild-dir="build/$name" -Ccmake.python-hints=false -Cinstall.strip=false \
        -Ccmake.define.PWQ_WARNINGS_AS_ERRORS=ON "${@/#/-Ccmake.define.}" .
}

# install_test_packages SITE TARGET_TRIPLE [PACKAGE...]. pip would judge each requirement by this machine.
install_test_packages() {
    uv pip install -q --python python --target "$1" --python-platform "$2" \
        --python-version "$python_version" --only-binary :all: \
        -r pyproject.toml --extra test cffi cython "${@:3}"
}
