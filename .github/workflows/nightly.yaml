name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  every-store:
    uses: ./.github/workflows/ci.yaml
    with:
      all: true

  simulation:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: rust:1.95-bookworm
    env:
      SCHEDULES: 1000000
      RUN: ${{ github.run_number }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            /usr/local/cargo/registry
            target
          key: simulation-rust-1.95-${{ hashFiles('Cargo.lock') }}
          restore-keys: simulation-rust-1.95-
      - name: Run schedules that no earlier night has run
        # A failure prints its seed and its trace.
        run: >-
          FIRST_SEED=$((RUN * SCHEDULES)) cargo test --workspace --lib schedules
          --config profile.dev.package.distlock.opt-level=3
          --config profile.dev.package.distlock.debug-assertions=false -- --nocapture
