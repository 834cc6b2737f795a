#!/usr/bin/env bash
# arm.sh FOLDER [PYTEST ARGUMENTS] runs the checks on Debian for ARM64, in an emulated machine.
source "$(dirname "$0")/common.sh"
need apt-get "Debian"
need qemu-system-aarch64 "Debian's qemu-system-arm"
need aarch64-linux-gnu-gcc "Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross"
PATH=$PATH:/usr/sbin
need mkfs.ext4 "Debian's e2fsprogs"
root=$folder/root

# An apt of its own, which needs no root and believes that nothing is installed.
unpack_debian() {
    mkdir -p "$folder"/apt/{lists,archives}/partial && cd "$folder/apt" && touch status
    # The system's hooks would clean its own cache after an update.
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt.conf
    local private=(
        -qq -c apt.conf -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State=$PWD" -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD"
        -o "APT::Sandbox::User=$(id -un)"
    )
    apt-get "${private[@]}" update
    apt-get "${private[@]}" install --yes --download-only --no-install-recommends \
        python3 libpython3-dev libstdc++6 busybox-static
    apt-get "${private[@]}" download "$(apt-cache "${private[@]}" depends linux-image-cloud-arm64 |
        awk '/Depends: linux-image/ { print $2 }')"
    for package in archives/*.deb; do dpkg -x "$package" "$root"; done
    dpkg -x linux-image-*.deb kernel && mv kernel/boot/vmlinuz-* "$folder/kernel"
    cd "$folder" && rm -r apt
}

if is_stale; then
    unpack_debian
    version=$(readlink "$root/usr/bin/python3" | tr -d a-z)
    install_for manylinux_2_28_aarch64 "$version" "$root/usr/lib/python3/dist-packages" numpy
    "$python" -m pip --quiet --disable-pip-version-check install "setuptools>=77"
    # The guest would take minutes over this. It is of use only if the two versions are the same.
    "$python" -m compileall -qq -x /tests/ "$root/usr/lib/python$version" "$root/usr/lib/python3" || true
    mkdir -p "$root"/{bin,dev,proc,sys,tmp}
    mark_ready
fi

version=$(readlink "$root/usr/bin/python3" | tr -d a-z)
copy_checkout "$root/checkout" && cd "$root/checkout"
CC="aarch64-linux-gnu-gcc -I$root/usr/include/python$version -idirafter $root/usr/include" \
    LDSHARED="aarch64-linux-gnu-gcc -shared" \
    SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-aarch64-linux-gnu.so \
    "$python" setup.py --quiet build_ext --inplace
for program in bystanders model; do
    aarch64-linux-gnu-gcc -O2 -pthread "tests/spill/$program.c" -o "$root/usr/bin/$program"
done
"$python" -m compileall -qq memguard

busybox=$(cd "$root" && find bin usr/bin -name busybox -print -quit)
cat >"$root/init" <<INIT
#!/$busybox sh
/$busybox --install -s /bin
export PATH=/usr/bin:/bin PYTHONPATH=/checkout HOME=/tmp LANG=C.UTF-8
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev
mkdir /dev/shm && mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ip link set lo up
uname -srm
cd /checkout/tests/platforms
python3 -m pytest --color=no check_budgets.py check_core.py check_spilling.py ${*@Q} && echo ALL PASSED
poweroff -f
INIT
chmod +x "$root/init"

trap 'rm -f "$folder/disk"' EXIT
rm -f "$folder/disk" && mkfs.ext4 -q -d "$root" "$folder/disk" 3G >/dev/null
# The cloud kernel has ext4 and NVMe built in, so it needs no initrd. The fast kind of pointer
# authentication is several times cheaper to emulate. With -icount the guest's clock goes by its
# instructions, so that slow emulation does not look like a hang or like thrashing.
timeout 3000 qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off -smp 2 -m 1536 \
    -icount shift=0 -nic none -display none -serial stdio -no-reboot -kernel "$folder/kernel" \
    -drive "file=$folder/disk,format=raw,if=none,id=disk,cache=unsafe" \
    -device nvme,drive=disk,serial=1 \
    -append "root=/dev/nvme0n1 rootwait rw init=/init quiet panic=-1" </dev/null | tee "$folder/log"
grep -q "^ALL PASSED" "$folder/log"
