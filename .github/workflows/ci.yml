name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # The tests know Debian 12's drivers, and mount a small disk.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Earlier releases are built too.
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*' && rustup component add clippy rustfmt
      - run: .ci/run

  others:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      # These runners have no OpenCL device, so only the tests that need none.
      - run: cargo test --lib --bins --features cli,remote
