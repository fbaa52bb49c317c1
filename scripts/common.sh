# What the scripts share: installing what is missing, configuring a build, and counting tests.
# Sourcing this file moves to the root of the checkout; `caller_folder` is where the user was.
# shellcheck shell=bash

set -euo pipefail
# shellcheck disable=SC2034
caller_folder=$PWD
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

fail() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the running script, if the arguments ask for help.
help_if_asked() {
    case ${1:-} in
    -h | --help)
        (cd "$caller_folder" && sed -n '/^# shellcheck/q; 2,$s/^# \{0,1\}//p' "$0")
        exit 0
        ;;
    esac
}

# Whether a Debian package's contents are on this machine, however they got there.
is_present() {
    case $1 in
    gcc) compiles_with "${CC:-cc}" c stdio.h ;;
    libc6-dev) is_present gcc ;;
    g++) compiles_with "${CXX:-c++}" c++ cstdio ;;
    abigail-tools) command -v abidiff ;;
    binutils) command -v nm ;;
    ninja-build) command -v ninja ;;
    # Without it Meson installs into lib64, where nothing on Debian looks.
    dpkg-dev) [ ! -f /etc/debian_version ] || command -v dpkg-architecture ;;
    uthash-dev) compiles_with "${CC:-cc}" c uthash.h ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libvulkan-dev) compiles_with "${CC:-cc}" c vulkan/vulkan_core.h ;;
    spirv-headers) compiles_with "${CC:-cc}" c spirv/unified1/spirv.h ;;
    spirv-tools) command -v spirv-val ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libcriterion-dev) pkg-config --exists criterion ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libclang-rt-dev) echo 'int main(void) {}' | clang -fsanitize=address -x c - -o /dev/null ;;
    python3-dev) [ -f "$(python3 -c 'import sysconfig as s; print(s.get_path("include"))')/Python.h" ] ;;
    graphviz) command -v dot ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    dataset-fashion-mnist)
        [ -n "${FASHION_MNIST_DIR:-}" ] ||
            [ -f /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz ]
        ;;
    *) command -v "$1" || [ "$(dpkg-query -W -f '${db:Status-Status}' "$1")" = installed ] ;;
    esac >/dev/null 2>&1
}

# compiles_with COMPILER LANGUAGE HEADER; the compiler may have arguments, as in "ccache cc".
compiles_with() {
    echo "#include <$3>" | $1 -fsyntax-only -x "$2" -
}

# Installs those of the given Debian packages that are missing, or lists them where it cannot.
require() {
    local missing=() as_root=() package
    for package in "$@"; do
        is_present "$package" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    command -v apt-get >/dev/null ||
        fail "please install what Debian calls: ${missing[*]} (see docs/building.md)"
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || fail "please run as root: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    # One unreachable source of some other software need not stop the installation.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 ||
        fail "could not install ${missing[*]}"
}

# shellcheck disable=SC2034
library_packages=(gcc libc6-dev meson ninja-build pkg-config libxxhash-dev uthash-dev libjansson-dev
    libvulkan-dev spirv-headers dpkg-dev)
example_packages=(zlib1g-dev dataset-fashion-mnist)
# shellcheck disable=SC2034
test_packages=("${example_packages[@]}" libcriterion-dev binutils g++ clang python3
    mesa-vulkan-drivers vulkan-validationlayers spirv-tools graphviz cmake abigail-tools
    libopenmpi-dev openmpi-bin)

# configure FOLDER [OPTION...]: sets up a build folder, or gives one that exists these options.
configure() {
    local folder=$1 log
    shift
    if [ -f "$folder/build.ninja" ]; then
        # Reconfiguring a folder that is up to date recompiles nothing.
        log=$(meson setup --reconfigure "$folder" "$@" 2>&1)
    else
        log=$(meson setup "$folder" "$@" 2>&1)
    fi || fail "could not configure $folder:"$'\n'"$log"
}

# Sets up build-sanitizers/: clang, -Werror, AddressSanitizer, UBSan, and coverage for libFuzzer.
configure_sanitizers() {
    require "${library_packages[@]}" "${test_packages[@]}"
    require libclang-rt-dev
    CC=clang configure build-sanitizers -Dwerror=true --buildtype=debug -Doptimization=1 \
        -Db_sanitize=address,undefined -Db_lundef=false -Dc_args=-fno-sanitize-recover=all \
        -Dtests=enabled -Dexamples=enabled -Dbench=enabled -Dfuzz=true
}

# python_environment FOLDER REQUIREMENTS: a virtual environment that holds the listed packages.
python_environment() {
    cmp -s "$2" "$1/requirements.txt" && return 0
    require python3 python3-venv
    echo "Installing the Python packages of $2 into $1" >&2
    python3 -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2" >&2 ||
        fail "could not install the packages of $2"
    cp "$2" "$1/requirements.txt"
}

# Sets `python` to an interpreter with NumPy, PyTorch and JAX: $STEPMARK_PYTHON, or one of our own.
# shellcheck disable=SC2034
find_peer_python() {
    if [ -z "${STEPMARK_PYTHON:-}" ]; then
        python_environment build-python tests/interop/requirements.txt
        python=$PWD/build-python/bin/python
        return
    fi
    python=$(cd "$caller_folder" && command -v "$STEPMARK_PYTHON") ||
        fail "STEPMARK_PYTHON is \"$STEPMARK_PYTHON\", which is not a program"
    [[ $python == /* ]] || python=$caller_folder/$python
}

# configure_with_package INTERPRETER [OPTION...]: configures build/ with the Python package, and lets
# that interpreter import it from there.
configure_with_package() {
    require python3 python3-dev
    configure build -Dpython=enabled -Dinterpreter="$1" "${@:2}"
    export PYTHONPATH=$PWD/build/python
}

# Where `meson test` leaves the results of a build folder's last run.
report_of() {
    echo "$1/meson-logs/testlog.json"
}
