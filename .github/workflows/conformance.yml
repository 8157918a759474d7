# Require the check "conformance / gate" in the branch's protection rules.
name: conformance

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "23 2 * * 1"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write # for the comment; the gate works without it

# Only a pull request's runs share a group. GitHub cancels a pending run in a group, and every push has to be judged.
concurrency:
  group: conformance-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  conformance:
    uses: ./.github/workflows/conformance-gate.yml
    with:
      harness: .[dev]
      install: |
        sudo apt-get update
        sudo apt-get install -y --no-install-recommends libjpeg-dev libpng-dev libtiff-dev libwebp-dev libopenjp2-7-dev
      runs: >-
        [
          {"args": "--shard=1/4"},
          {"args": "--shard=2/4"},
          {"args": "--shard=3/4"},
          {"args": "--shard=4/4"},
          {"args": "--suite=derived --shard=1/4"},
          {"args": "--suite=derived --shard=2/4"},
          {"args": "--suite=derived --shard=3/4"},
          {"args": "--suite=derived --shard=4/4"},
          {"args": "--suite=derived --target=generic", "slice": "1/256"},
          {"args": "--suite=derived --target=cortex-m4", "slice": "2/256",
           "packages": "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"},
          {"args": "--target=generic", "slice": "1/8"},
          {"args": "--target=cortex-m4", "slice": "1/32",
           "packages": "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"},
          {"args": "--target=rv32imafc", "slice": "2/32",
           "packages": "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc"},
          {"args": "--target=powerpc --backend-option=timeout=900 --case-timeout=1000", "slice": "3/32",
           "packages": "gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user"},
          {"args": "--target=cortex-m55", "slice": "5/32",
           "packages": "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"},
          {"args": "--target=rv32-zve32f", "slice": "6/32",
           "packages": "clang-19 gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc"},
          {"args": "--target=wasm32", "slice": "4/32",
           "packages": "clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32"}
        ]
