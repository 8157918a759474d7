# Whether the witnesses still agree on every node of the derived suite, which a release decides once and ships.
name: witnesses

on:
  schedule:
    - cron: "17 4 * * 3"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.onnxruntime }} onnxruntime on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
        onnxruntime: [pinned, newest]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ".[dev]"
      - if: ${{ matrix.onnxruntime == 'newest' }}
        run: pip install --upgrade onnxruntime
      - run: python -m emx_cgen.harness.derived.decide --check
