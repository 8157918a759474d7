# The whole official suite under --reproducible on five targets, whose outputs must have the same bits.
name: reproducible

on:
  schedule:
    - cron: "41 3 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    name: shard ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    container: debian:12 # the compilers and emulators that the tests are known to pass with
    timeout-minutes: 180
    strategy:
      fail-fast: false
      # One machine runs all targets of a shard, as the inputs of generated cases can differ between CPUs.
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - name: Install git, so that the checkout is a repository
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Run and compare
        env:
          SHARD: ${{ matrix.shard }}
        run: |
          git config --global --add safe.directory "$PWD"
          .ci/run system python
          .venv/bin/tox -e reproducible -- --shard "$SHARD/4"
      # `emx-cgen conformance merge` records these in expectations/digests/.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: digests-${{ matrix.shard }}
          path: build/bits-*.json
