# Publishes the conformance site once the gate has passed on main. Set the source of Pages to "GitHub Actions".
name: pages

on:
  workflow_run:
    workflows: [conformance]
    types: [completed]
    branches: [main]

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    # Only a push: a pull request from a fork may also have a branch called main.
    if: ${{ github.event.workflow_run.conclusion == 'success' && github.event.workflow_run.event == 'push' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          fetch-depth: 0 # for the trend
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install . "onnx==$(jq -r .onnx expectations/manifest.json)"
      # Not --check: the site is made from the expectations alone, whatever a merge left of ONNX_SUPPORT.md.
      - run: emx-cgen conformance report --html build/site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: build/site

  deploy:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
