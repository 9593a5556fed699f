# shellcheck shell=bash disable=SC2034,SC2154
# What the arm64 guest is made of. Needs scripts/tools.sh and tests/package/tools.sh.

# Nothing of the guest can run on this machine, so its packages are only unpacked, and dpkg is told of them.
need_arm64_guest() {
    local packages='systemd-sysv,udev,mawk,passwd,procps,python3,libstdc++6,mosquitto,ca-certificates'
    local modules='virtio_ring virtio virtio_mmio virtio_blk virtio_console' deb module initrd
    root=$tools/vm-arm64
    [ "$(cat "$root.installed" 2>/dev/null)" != "$packages" ] || return 0
    need_packages mmdebstrap:mmdebstrap mke2fs:e2fsprogs cpio:cpio
    [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || as_root apt-get install -y -qq debian-archive-keyring
    echo "Unpacking Debian for arm64 into $root"
    as_root rm -rf --one-file-system "$root" "$root.installed"
    # shellcheck disable=SC2016
    as_root mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
        --include='?essential' --include="$packages,busybox-static,linux-image-cloud-arm64" \
        --extract-hook='mkdir "$1/packages"; cp "$1"/var/cache/apt/archives/*.deb "$1/packages"' bookworm "$root"
    as_root mkdir -p "$root"/{proc,sys,run,root,var/lib/dpkg/{info,updates}}
    for deb in "$root"/packages/*.deb; do
        dpkg-deb --field "$deb" | sed '1a Status: install ok installed'
        echo
    done | as_root tee "$root/var/lib/dpkg/status" >/dev/null
    as_root rm -r "$root/packages"
    as_root cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
    as_root cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
    # The packages' own scripts would have made these.
    as_root ln -s mawk "$root/usr/bin/awk"
    as_root touch "$root/etc/machine-id" "$root"/etc/pam.d/common-{account,auth,password,session}
    as_root mke2fs -q -F -t ext4 -d "$root" "$root.img" 2G

    initrd=$(mktemp -d)
    mkdir "$initrd"/{dev,root}
    cp "$root/bin/busybox" "$initrd"
    for module in $modules; do
        find "$root/lib/modules/" -name "$module.ko" -exec cp {} "$initrd" \;
    done
    cat >"$initrd/init" <<END
#!/busybox sh
for module in $modules; do /busybox insmod /\$module.ko; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /lib/systemd/systemd
END
    chmod +x "$initrd/init"
    (cd "$initrd" && find . | cpio --quiet --create --format=newc) | as_root tee "$root/boot/initrd.img-virtio" >/dev/null
    rm -r "$initrd"
    echo "$packages" >"$root.installed"
}

# Sets $builder to a folder with TensorRT-RTX for arm64, and for the guest's Python.
need_arm64_builder() {
    local version=1.7.1.116
    builder=$tools/rtx-$version-arm64
    [ ! -e "$builder/installed" ] || return 0
    need_tensorrt_rtx $version
    rm -rf "$builder"
    "$tools/rtx-$version/bin/pip" install --quiet --no-deps --target "$builder" --only-binary=:all: --python-version 3.11 \
        --platform manylinux_2_35_aarch64 tensorrt-rtx-cu13-{bindings,libs}==$version
    cp -r "$tools/rtx-$version"/lib/python*/site-packages/tensorrt_rtx "$builder"
    touch "$builder/installed"
}

# Sets $released to the arm64 package of 0.1.0, which that commit's own scripts build.
need_released_package() {
    local commit=09d886c source
    released=$tools/released-$commit-arm64.deb
    [ ! -e "$released" ] || return 0
    echo "Building the arm64 package of the released commit $commit"
    source=$(mktemp -d)
    git clone --quiet --shared --no-checkout . "$source"
    git -C "$source" checkout --quiet --detach $commit
    ln -s "$tools" "$source/.tools"
    mv "$("$source/packaging/build" arm64)" "$released"
    rm -rf "$source"
}
