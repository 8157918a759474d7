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
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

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
