# Require the check "conformance / gate" in the branch's protection rules.
name: conformance

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]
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
      # Build or install your backend here.
      install: |
        if [[ -f pyproject.toml || -f setup.py ]]; then pip install .; fi
      # These run the cases that you have recorded, however few. Each further target or suite of your own needs a line,
      # such as {"args": "--target=board", "slice": "1/16"}.
      runs: >-
        [
          {"args": "--shard=1/2"},
          {"args": "--shard=2/2"},
          {"args": "--suite=derived"}
        ]
