name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Kubernetes ${{ matrix.kubernetes }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.33", "1.34"]
    env:
      KUBERNETES: ${{ matrix.kubernetes }}
      # The real kubelet needs cgroup v1, and hosted runners have v2.
      SKIP_REAL_NODE: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache/podfit
          key: tools-${{ matrix.kubernetes }}-${{ hashFiles('tests/tool.sh') }}
      - run: rustup toolchain install
      - run: .ci/run

  weekly:
    name: Advisories and fuzzing
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install
      - run: make audit
      - if: ${{ !cancelled() }}
        run: make fuzz
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-inputs
          path: target/fuzz
