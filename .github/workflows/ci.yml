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

  windows:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install Intel's CPU runtime, as scripts/with-wine does
        run: |
          pip install --target D:\wheels intel-opencl-rt==2026.2.1
          $intel = (Get-ChildItem D:\wheels -Recurse -Filter intelocl64.dll).DirectoryName
          (Get-Content $intel\cl.cfg) -replace '^CL_CONFIG_TBB_DLL_PATH =.*', "CL_CONFIG_TBB_DLL_PATH = $intel" |
            Set-Content $intel\cl.cfg
          reg add HKLM\SOFTWARE\Khronos\OpenCL\Vendors /v $intel\intelocl64.dll /t REG_DWORD /d 0 /f
          reg add HKLM\SOFTWARE\Khronos\OpenCL\Layers /v fixture_layer.dll /t REG_DWORD /d 0 /f
          reg add HKLM\SOFTWARE\Khronos\OpenCL\Layers /v layer_under_test.dll /t REG_DWORD /d 1 /f
          # The tests' folders must be private, and on the checkout's drive.
          mkdir D:\private
          icacls D:\private /inheritance:r /grant "${env:USERNAME}:(OI)(CI)F"
          "TMP=D:\private", "OPENCL_DYLIB_PATH=$intel\OpenCL.dll" >> $env:GITHUB_ENV
          $intel >> $env:GITHUB_PATH
      - run: cargo build --locked --workspace --lib --bins --features cli,remote
      - run: cargo test --locked --workspace --features cli,remote
      - run: cargo test --locked --features cli,remote --test drivers
        env:
          FIXTURES_ARE_BUILT: 1

  macos:
    strategy:
      matrix:
        os: [macos-latest, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked --lib --bins --features cli,remote
      # Only Intel's Macs have an OpenCL device for the CPU.
      - if: matrix.os == 'macos-15-intel'
        run: |
          cargo test --locked --doc --features cli,remote
          cargo run --locked --example cached_kernel
          cargo run --locked --example cached_kernel | grep "loaded from disk"
