# Fresh graphs on our targets, each night. Every job has a seed of its own, and keeps the faults that it reduced.
name: fuzz

on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    name: ${{ matrix.target }} on ${{ matrix.os || 'ubuntu-24.04' }} ${{ matrix.flags }}
    runs-on: ${{ matrix.os || 'ubuntu-24.04' }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: native, flags: --backend-option=sanitize=true }
          - { target: native, flags: --backend-option=cflags=-O3 }
          - { target: native, os: ubuntu-24.04-arm }
          - { target: generic }
          - { target: generic, flags: --backend-option=optimize=false }
          - { target: cortex-m4, packages: gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm }
          - { target: cortex-m55, packages: gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm }
          - { target: rv32imafc, packages: gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc }
          - { target: powerpc, packages: gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user }
    env:
      EMX_CGEN_VERIFY_IR: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: ${{ matrix.packages }}
        run: sudo apt-get -q update && sudo apt-get -q install -y --no-install-recommends ${{ matrix.packages }}
      - run: pip install ".[dev]"
      # Under onnxruntime's semantics its word alone decides, which also reaches what onnx.reference lacks.
      - run: >-
          emx-cgen conformance fuzz --seconds 1200 --case-timeout 300 --out build/found
          --seed ${{ github.run_id }}-${{ strategy.job-index }} --target ${{ matrix.target }} ${{ matrix.flags }}
          --witness onnxruntime --backend-option semantics=onnxruntime --backend-option strict_warnings=true
          --family floats --family floats --family floats --family quantized --family shapes --family depth
          --family ml --family integers --family products
      - if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: found-${{ strategy.job-index }}
          path: build/found
