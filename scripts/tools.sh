# shellcheck shell=bash
# Installs what the demo and the tests need. All but Debian packages goes into .tools/, which git ignores.

tools=$PWD/.tools
PATH=$PATH:/usr/sbin

# Each argument is COMMAND:PACKAGE.
need_packages() {
    local missing=() pair as_root=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3 python3-venv)
    [ -e /usr/include/stdio.h ] || missing+=(libc6-dev)
    [ -e /etc/ssl/certs/ca-certificates.crt ] || missing+=(ca-certificates)
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Usage: need_venv NAME REQUIREMENT...
need_venv() {
    local venv=$tools/$1
    shift
    [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ] || return 0
    echo "Installing $* into $venv"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet "$@"
    echo "$*" >"$venv/installed"
}

# NVIDIA's builder that needs no GPU. Its licence is NVIDIA's own, so it is never redistributed.
need_tensorrt_rtx() {
    need_venv "rtx-$1" "tensorrt-rtx==$1"
}

# Usage: need_model FILE REPOSITORY PATH
# Downloads that file of a Hugging Face repository to .tools/FILE.
need_model() {
    [ ! -e "$tools/$1" ] || return 0
    echo "Downloading $2"
    mkdir -p "$tools"
    curl --fail --silent --show-error --location --retry 3 --output "$tools/$1.part" \
        "https://huggingface.co/$2/resolve/main/$3"
    mv "$tools/$1.part" "$tools/$1"
}

minilm=$tools/all-MiniLM-L6-v2.onnx
need_minilm() {
    need_model "${minilm##*/}" Xenova/all-MiniLM-L6-v2 onnx/model.onnx
}

# Unpacked and not installed, since older releases have it in the package of a server that would be started.
need_promtool() {
    [ ! -e "$tools/promtool" ] || return 0
    echo "Unpacking promtool into $tools"
    local folder package=prometheus as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    apt-cache show prometheus >/dev/null 2>&1 || "${as_root[@]}" apt-get update -qq
    ! apt-cache show promtool >/dev/null 2>&1 || package=promtool
    mkdir -p "$tools"
    folder=$(mktemp -d -p "$tools")
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root $package && dpkg-deb -x ./*.deb .)
    mv "$folder/usr/bin/promtool" "$tools/promtool"
    rm -r "$folder"
}

# Usage: need_conda PACKAGE VERSION
# Unpacks that one package of conda-forge into .tools/PACKAGE-VERSION.
need_conda() {
    local prefix=$tools/$1-$2
    [ ! -e "$prefix/installed" ] || return 0
    echo "Installing $1 $2 into $prefix"
    rm -rf "$prefix"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge --no-deps "$1=$2"
    else
        need_venv rattler py-rattler==0.28.0
        "$tools/rattler/bin/python" scripts/conda_package.py "$1" "$2" "$prefix" "$tools/rattler/cache"
    fi
    touch "$prefix/installed"
}
