# The project's own tests, style, types and oldest dependencies. `.ci/run` installs what each step needs.
name: tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    container: debian:12 # the compilers and emulators that the tests are known to pass with
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: tests, steps: tests }
          - { name: "emulators, browser and slow tests", steps: tiers }
          - { name: lint and types, steps: lint }
          - { name: lowest versions, steps: lowest }
    steps:
      - name: Install git, so that the checkout is a repository
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check
        env:
          STEPS: ${{ matrix.steps }}
        run: |
          git config --global --add safe.directory "$PWD"
          .ci/run system python "$STEPS"

  # What a user does on the systems that the full tests do not run on.
  platforms:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: macos-15, cc: clang }
          - { system: windows-2022, cc: gcc } # MinGW-w64
    defaults:
      run:
        shell: bash
    env:
      CC: ${{ matrix.cc }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install '.[harness]'
      - name: Compile, build, run and verify the example
        run: |
          emx-cgen compile examples/shapes.onnx build/shapes.c --input-dim batch=1
          "$CC" -O2 -Ibuild examples/classify.c build/shapes.c -lm -o build/classify
          ./build/classify
          emx-cgen verify examples/shapes.onnx
          emx-cgen verify examples/shapes.onnx --target native
      - name: Test sessions, the backend, and what native finds
        run: pytest tests/targets tests/cli/test_messages.py
