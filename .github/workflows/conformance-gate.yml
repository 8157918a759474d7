# The runs prove that the expectations are true, and the gate refuses expectations that are worse than the base's.
# Nothing here changes the repository. conformance.yml calls this workflow, which any other repository may call too.
name: conformance gate

on:
  workflow_call:
    inputs:
      runs:
        description: >-
          A JSON list with an object for each job. "args" goes to `pytest conformance`, and "packages" to apt-get.
          With "slice": "K/N", a change runs only that slice and the entries that it touches; a schedule runs it all.
        type: string
        required: true
      install:
        description: A shell script that builds or installs the backend.
        type: string
        default: ""
      harness:
        description: The arguments of `pip install` that bring the harness.
        type: string
        default: -r conformance/requirements.txt
      python-version:
        type: string
        default: "3.11"
      runs-on:
        type: string
        default: ubuntu-24.04

defaults:
  run:
    shell: bash # for pipefail

env:
  # A pull request is checked out as merged into its base. The first push of a branch has no commit before it.
  BASE: >-
    ${{ github.event_name == 'pull_request' && 'HEAD^1'
    || github.event.merge_group.base_sha
    || (!github.event.created && github.event.before)
    || 'HEAD' }}
  HARNESS: ${{ inputs.harness }}

jobs:
  suite:
    name: ${{ matrix.args }}
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(inputs.runs) }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ inputs.python-version }}
      - name: Install
        env:
          PACKAGES: ${{ matrix.packages }}
          INSTALL: ${{ inputs.install }}
        run: |
          if [[ -n $PACKAGES ]]; then
            sudo apt-get update
            xargs sudo apt-get install -y --no-install-recommends <<< "$PACKAGES"
          fi
          bash -euo pipefail -c "$INSTALL"
          xargs pip install "onnx==$(jq -r .onnx expectations/manifest.json)" <<< "$HARNESS"
      - name: Cache the generated cases
        uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/emx-cgen/cases
          key: conformance-cases-${{ inputs.runs-on }}-${{ hashFiles('conformance/requirements.txt', 'expectations/manifest.json') }}
          restore-keys: conformance-cases-${{ inputs.runs-on }}-
      - name: Run the cases
        env:
          EMX_CGEN_CACHE: ${{ runner.temp }}/emx-cgen
          ARGS: ${{ matrix.args }}
          SLICE: ${{ matrix.slice }}
          INDEX: ${{ strategy.job-index }}
        run: |
          part=()
          if [[ -n $SLICE && $GITHUB_EVENT_NAME != schedule && $GITHUB_EVENT_NAME != workflow_dispatch ]]; then
            part=(--slice="$SLICE" --changed-since="$BASE")
          fi
          xargs pytest conformance -n auto --forbid-skips --results="build/results-$INDEX.json" "${part[@]}" <<< "$ARGS"
      - name: Keep the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: conformance-results-${{ strategy.job-index }}
          path: build/results-*.json
          if-no-files-found: ignore
          overwrite: true
      - name: Keep the models and inputs of failures
        if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: conformance-failures-${{ strategy.job-index }}
          path: build/conformance
          if-no-files-found: ignore
          overwrite: true

  gate:
    needs: suite
    if: ${{ always() }} # a skipped job would count as a passed check
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ inputs.python-version }}
      - name: Install
        run: xargs pip install "onnx==$(jq -r .onnx expectations/manifest.json)" <<< "$HARNESS"
      - uses: actions/download-artifact@v7
        with:
          pattern: conformance-results-*
          merge-multiple: true
          path: build
      - name: Compare with the base, and with the results
        run: |
          mkdir -p build
          echo "## ONNX conformance: ❌ the gate could not finish; see its log" > build/comment.md
          status=0
          emx-cgen conformance diff "$BASE" --exact --all-targets --results build/results-*.json > build/diff.md || status=$?
          if [[ -s build/diff.md ]]; then mv build/diff.md build/comment.md; fi
          exit "$status"
      - name: The support matrix is current
        if: ${{ !cancelled() }}
        run: |
          # Two changes that are each right can merge into stale totals. That must not stop the site from publishing.
          if [[ $GITHUB_EVENT_NAME == pull_request ]]; then
            emx-cgen conformance report --check --base "$BASE"
          else
            emx-cgen conformance report --check || echo "::warning::ONNX_SUPPORT.md is stale"
          fi
      - name: Every run passed
        if: ${{ !cancelled() && needs.suite.result != 'success' }}
        run: |
          printf '\n❌ A run disagrees with the expectations, or did not finish.\n' | tee -a build/comment.md
          exit 1
      - name: Write the update as a patch
        if: ${{ failure() }}
        run: |
          emx-cgen conformance merge build/results-*.json
          git add --all expectations ONNX_SUPPORT.md
          if ! git diff --cached --quiet; then
            git diff --cached > build/expectations.patch
            printf '\nTo record these results, download "conformance-update" from [the run](%s), and: git apply expectations.patch\n' \
              "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" >> build/comment.md
          fi
      - name: Offer the patch
        if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: conformance-update
          path: build/expectations.patch
          if-no-files-found: ignore
          overwrite: true
      - name: Show the verdict
        if: ${{ !cancelled() }}
        run: tee -a "$GITHUB_STEP_SUMMARY" < build/comment.md
      - name: Keep the verdict
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: conformance-comment
          path: build/comment.md
          overwrite: true

  # The one job that may write, if the caller lets it. It runs none of the pull request's code.
  comment:
    needs: gate
    if: ${{ !cancelled() && github.event_name == 'pull_request' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: conformance-comment
      - name: Post the verdict, or update it
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          issues=repos/$GITHUB_REPOSITORY/issues
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("## ONNX conformance"))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1) || id=
          if [[ -n $id ]]; then request=(-X PATCH "$issues/comments/$id"); else request=("$issues/$NUMBER/comments"); fi
          gh api --silent "${request[@]}" -F body=@comment.md ||
            echo "::notice::This run may not comment, as from a fork. The verdict is in the summary of the job gate."
