# shellcheck shell=bash disable=SC2034,SC2154
# The guests that the package is installed in. Needs scripts/tools.sh.

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Usage: need_guest NAME SUITE PACKAGES
# Makes a Debian system in .tools/NAME-SUITE, which the checks copy and never change.
need_guest() {
    local root=$tools/$1-$2 suite=$2 packages=$3 recipe=$*
    [ "$(cat "$root.installed" 2>/dev/null)" != "$recipe" ] || return 0
    need_packages mmdebstrap:mmdebstrap
    echo "Installing Debian $suite into $root"
    as_root rm -rf --one-file-system "$root" "$root.installed"
    # An old suite's security updates leave the mirrors first, and a guest without a network needs none.
    # shellcheck disable=SC2016
    as_root mmdebstrap --quiet --variant=apt --architectures=amd64 --include="$packages" \
        --setup-hook='sed -i /-security/d "$1/etc/apt/sources.list"' "$suite" "$root"
    echo "$recipe" >"$root.installed"
}

# Usage: need_builder_for GUEST_FOLDER
# Sets $builder to a folder with TensorRT-RTX for that guest's Python, which need not be this machine's.
need_builder_for() {
    local version=1.7.1.116 python
    python=$(readlink "$1/usr/bin/python3")
    builder=$tools/rtx-$version-$python
    [ ! -e "$builder/installed" ] || return 0
    need_tensorrt_rtx $version
    rm -rf "$builder"
    "$tools/rtx-$version/bin/pip" install --quiet --no-deps --target "$builder" --only-binary=:all: \
        --python-version "${python#python}" "tensorrt-rtx-cu13-bindings==$version"
    cp -rl "$tools/rtx-$version"/lib/python*/site-packages/{tensorrt_rtx,tensorrt_rtx_libs} "$builder"
    touch "$builder/installed"
}

# Usage: need_qemu_system [x86_64|aarch64]
# Installing QEMU's package can remove a newer qemu-utils, so it is only unpacked.
need_qemu_system() {
    local program=qemu-system-${1:-x86_64} package=qemu-system-x86 qemu
    [ "${1:-}" != aarch64 ] || package="qemu-system-arm"
    qemu=$tools/$package
    qemu_system=("$program")
    ! command -v "$program" >/dev/null || return 0
    qemu_system=(env "LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu"
        "QEMU_MODULE_DIR=$qemu/usr/lib/x86_64-linux-gnu/qemu"
        "$qemu/usr/bin/$program" -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios")
    [ ! -e "$qemu/installed" ] || return 0
    echo "Unpacking $package into $qemu"
    as_root apt-get update -qq
    mkdir -p "$qemu"
    apt-get --simulate install --no-install-recommends $package | awk '/^Inst/ { print $2 }' |
        (cd "$qemu" && xargs apt-get download -qq -o APT::Sandbox::User="$(id -un)")
    find "$qemu" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$qemu" \; -delete
    touch "$qemu/installed"
}
