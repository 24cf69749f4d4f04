name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, CMakeLists.txt, csrc/**, pyproject.toml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    name: ${{ matrix.target }}
    needs: sdist
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: manylinux_x86_64, runner: ubuntu-latest }
          - { target: manylinux_aarch64, runner: ubuntu-24.04-arm }
          - { target: musllinux_x86_64, runner: ubuntu-latest }
          - { target: musllinux_aarch64, runner: ubuntu-24.04-arm }
          - { target: macosx_x86_64, runner: macos-15-intel }
          - { target: macosx_arm64, runner: macos-latest }
          - { target: win_amd64, runner: windows-latest }
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: sdist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Build each wheel from the sdist, and test it
        shell: bash
        env:
          CIBW_BUILD: cp3*-${{ matrix.target }}
        run: |
          tar -xf pyworkq-*.tar.gz --strip-components 1
          python -m pip install "cibuildwheel~=4.4"
          python -m cibuildwheel
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.target }}
          path: wheelhouse/*.whl
