# The suite proves that the expectations are true; the gate refuses expectations that are worse than the base's.
# Nothing here updates them. Require the job "gate" in the branch's protection rules.
name: conformance

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: conformance-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  suite:
    name: ${{ matrix.target }} ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          # Every case on the default target, and a fixed slice on each of the others.
          - { target: native, shard: 1/4 }
          - { target: native, shard: 2/4 }
          - { target: native, shard: 3/4 }
          - { target: native, shard: 4/4 }
          - { target: generic, shard: 1/4 }
          - target: cortex-m4
            shard: 1/16
            packages: gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
          - target: rv32imafc
            shard: 2/16
            packages: gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc
          - target: powerpc
            shard: 3/16
            packages: gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        env:
          PACKAGES: libjpeg-dev libpng-dev libtiff-dev libwebp-dev libopenjp2-7-dev ${{ matrix.packages }}
        run: |
          sudo apt-get update
          xargs sudo apt-get install -y --no-install-recommends <<< "$PACKAGES"
          pip install ".[dev]" "onnx==$(jq -r .onnx expectations/manifest.json)"
      - name: Run the cases
        env:
          TARGET: ${{ matrix.target }}
          SHARD: ${{ matrix.shard }}
          RESULTS: build/results-${{ strategy.job-index }}.json
        run: pytest conformance -n auto --forbid-skips --target="$TARGET" --shard="$SHARD" --results="$RESULTS"
      - name: Keep the results, and the C and inputs of failures
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: conformance-${{ strategy.job-index }}
          path: |
            build/results-*.json
            build/conformance
          if-no-files-found: ignore

  gate:
    needs: suite
    if: ${{ always() }} # a skipped job would count as a passed check
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      - name: Compare with the base
        shell: bash # for pipefail
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        run: |
          if [[ $BASE =~ ^0+$ ]]; then BASE=HEAD; fi # the first push of a branch has nothing before it
          emx-cgen conformance diff "$BASE" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: The support matrix is current
        if: ${{ !cancelled() }}
        run: emx-cgen conformance report --check
      - name: Every shard agrees with the expectations
        if: ${{ needs.suite.result != 'success' }}
        run: |
          echo "❌ The suite disagrees with the expectations, or did not finish." | tee -a "$GITHUB_STEP_SUMMARY"
          exit 1
