#!/usr/bin/env bash
# Usage: tools/wheels.sh PYTHON...    (`make wheels` puts the tools on PATH)
# Builds an sdist and, from it alone, a repaired wheel for each interpreter. Each wheel is tested in
# a new environment outside the checkout, and only then moved to wheelhouse/.
set -euo pipefail

wheelhouse=$PWD/wheelhouse
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for python in "$@"; do
    if ! "$python" -c ''; then
        echo "Cannot run $python. Name yours: make wheels PYTHONS='python3.12 /path/to/python'" >&2
        exit 2
    fi
done

python -m build --quiet --sdist --outdir "$scratch/sdist"
sdist=$(echo "$scratch"/sdist/*.tar.gz)

# The tests come from the sdist too, without the sources that could hide the installed package.
mkdir -p "$scratch/suite" "$wheelhouse"
tar -xf "$sdist" -C "$scratch/suite" --strip-components 1
rm -r "$scratch/suite/pyworkq"

for python in "$@"; do
    echo "== $("$python" -VV)"
    work=$(mktemp -d -p "$scratch")
    "$python" -m venv "$work/venv"
    bin=$work/venv/bin
    "$bin/pip" wheel --quiet --no-deps --wheel-dir "$work/built" "$sdist"
    auditwheel repair --wheel-dir "$work/repaired" "$work"/built/*.whl
    wheel=$(echo "$work"/repaired/*.whl)
    "$bin/pip" install --quiet "${wheel}[test]"
    (cd "$scratch/suite" && PATH=$bin:$PATH pytest --quiet ${SUITE_ARGS:-})
    mv "$wheel" "$wheelhouse"
done

mv "$sdist" "$wheelhouse"
ls "$wheelhouse"
