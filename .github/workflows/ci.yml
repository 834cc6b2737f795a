name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # PyPI's torch brings gigabytes of CUDA. To avoid that, set this repository variable to
      # PyTorch's page of CPU wheels: pip then prefers the "+cpu" build of the same version.
      PIP_FIND_LINKS: ${{ vars.TORCH_CPU_WHEELS }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The slices need the first three. The last becomes python3, which runs all tests.
          python-version: |
            3.10
            3.13
            3.15
            3.11
      - run: .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install build "cibuildwheel==4.4.*"
      - run: python -m build --sdist
      - run: cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v5
        with:
          name: dist-${{ runner.arch }}
          path: dist/
          if-no-files-found: error
