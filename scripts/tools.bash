# How the scripts install what they need. They read this file; it is not a command.
# System packages come from apt. All else goes into one folder, which is safe to delete.

export OPENCL_CACHE_DEV_TOOLS=${OPENCL_CACHE_DEV_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/opencl-cache-dev}
tools=$OPENCL_CACHE_DEV_TOOLS
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { echo "${0##*/}: $*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_update() {
    has apt-get || fail "this is not Debian or Ubuntu; please install the equivalents of: $*"
    [ -n "${apt_is_updated:-}" ] || as_root apt-get update -qq >&2
    apt_is_updated=1
}

packages() {
    local missing=() package
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "installing ${missing[*]}"
    apt_update "${missing[@]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs an installer into $tools/NAME, unless that was completed before.
tool() {
    local name=$1
    shift
    [ ! -e "$tools/$name/.complete" ] || return 0
    say "installing $name into $tools"
    rm -rf "${tools:?}/$name"
    mkdir -p "$tools"
    "$1" "$tools/$name" "${@:2}" >&2
    touch "$tools/$name/.complete"
}

from_conda_forge() {
    local client
    client=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "${*:2} comes from conda-forge; please install micromamba, mamba or conda"
    "$client" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

unpacked() {
    apt_update "$2"
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$2" && dpkg -x ./*.deb . && rm ./*.deb)
}

from_pypi() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# with_dependencies FOLDER ARCHITECTURE "SUITE..." PACKAGE...: unpacks packages of any Debian release,
# with all that they depend on. It uses the system's mirror, and lists of its own. The first suite is preferred.
with_dependencies() {
    local root=$1 suites=$3 state=$1/apt mirror suite package
    apt_update "${@:4}"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
        awk '$1 == "bookworm" && !found++ { print $2 }')
    [ -n "$mirror" ] || fail "this needs Debian 12 among apt's sources"
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    for suite in $suites; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o "APT::Sandbox::User=$(id -un)"
        -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends -t "${suites%% *}" "${@:4}"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$root"; done
    rm -r "$state"
}

# use_rust NAME VERSION TARGET...: puts another Rust first on PATH, with a build folder of its own.
# It comes from conda-forge, which has it where rustup cannot fetch any, and links with the system's cc.
use_rust() {
    local targets=("$(uname -m)-unknown-linux-gnu" "${@:3}") libraries
    libraries=("${targets[@]/#/rust-std-}")
    tool "$1" from_conda_forge --no-deps "rust=$2" "${libraries[@]/%/=$2}"
    export PATH=$tools/$1/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}/$1
}

# The latest version that conda-forge has for all of these.
use_cross_rust() {
    use_rust rust-for-others 1.93 x86_64-pc-windows-msvc aarch64-{apple-darwin,linux-android,unknown-linux-gnu}
}

# What both the full tests and the benchmarks need.
drivers_and_kernels() {
    packages pocl-opencl-icd mesa-opencl-icd ocl-icd-libopencl1 ocl-icd-opencl-dev
    tool intel from_conda_forge intel-opencl-rt
    tool pocl7 from_conda_forge pocl-cpu=7.1
    tool darktable unpacked darktable
}
