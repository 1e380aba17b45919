name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  place:
    strategy:
      fail-fast: false
      matrix:
        # The cuda job joins once the repository variable GPU_RUNNER names a runner with a GPU.
        place: ${{ fromJSON(vars.GPU_RUNNER && '["cpu", "cuda_emulated", "cuda"]' || '["cpu", "cuda_emulated"]') }}
    runs-on: ${{ matrix.place == 'cuda' && vars.GPU_RUNNER || 'ubuntu-latest' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install tox
      - run: tox run -e ${{ matrix.place }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.place }}
          path: build/reports/${{ matrix.place }}.json

  matrix:
    needs: place
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          merge-multiple: true
          path: build/reports
      - run: pip install tox
      - run: tox run -e report
      - run: cat build/matrix.md >> "$GITHUB_STEP_SUMMARY"
