#!/bin/bash
# Linux's own software RDMA stacks (rdma_rxe for RoCEv2, siw for iWARP) as test peers.
#
# Boots Debian's kernel under QEMU's software emulation, inside a private network
# namespace. The host kernel needs no RDMA support and no KVM, only /dev/net/tun.
#
#   linux-peer.sh CMD...   runs CMD in the namespace with the guest up; CMD can call
#                          `guest 1 'shell line'` to run something in it
#
# Addresses: host 192.0.2.1 and fd00::1, guest 192.0.2.11 and fd00::11.
# The guest starts with rxe0 (GID 0 link-local, 1 IPv4, 2 IPv6).
#
# Environment:
#   PROGRAMS  further programs to put in the guest
#   CACHE     directory that keeps the downloaded kernel between runs (default: none)
#
# Written for Debian 12 on amd64; .ci/run lists the packages that it needs. The kernel,
# its source and busybox-static are unpacked, never installed.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() { echo "linux-peer: $*" >&2; exit 1; }

# In load order. rxe and siw get their CRCs from the crypto API by name, so no
# dependency list mentions the two crc32 modules.
MODULES="virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
  failover net_failover virtio_net crc32_generic crc32c_generic libcrc32c configfs
  udp_tunnel ip6_udp_tunnel ib_core ib_uverbs ib_cm iw_cm rdma_cm rdma_ucm rdma_rxe siw
  sch_netem"
TOOLS="rdma tc ibv_rc_pingpong rping udaddy ${PROGRAMS:-}"
MTU=4200 # enough for a path MTU of 4096

# Debian's kernels are configured without siw, so compile that one module from
# Debian's source against the matching headers. Arguments: unpack directory, ABI name.
build_siw() {
  local deb=$1 abi=$2 series headers
  series=$(echo "$abi" | cut -d. -f1,2)
  headers=$deb/tree/usr/src/linux-headers-$abi
  download "$deb" "linux-headers-$abi" "linux-headers-${abi%-amd64}-common" \
    "linux-kbuild-$series" "linux-source-$series"
  tar -xf "$deb/tree/usr/src/linux-source-$series.tar.xz" -C "$deb" --strip-components=4 \
    "linux-source-$series/drivers/infiniband/sw/siw"
  sed -i "s|/usr/src/|$deb/tree&|" "$headers/Makefile" # it expects to be installed
  make -s -j2 -C "$headers" M="$deb/siw" CONFIG_RDMA_SIW=m modules >&2
  strip --strip-debug -o "$CACHE/modules/siw.ko" "$deb/siw/siw.ko"
}

# download DIR PACKAGE...: unpacks the packages into DIR/tree.
download() {
  local dir=$1 deb; shift
  (cd "$dir" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@")
  for deb in "$dir"/*.deb; do dpkg-deb -x "$deb" "$dir/tree"; rm "$deb"; done
}

# Leaves vmlinuz, busybox and modules/*.ko in $CACHE.
fetch_kernel() {
  [ -e "$CACHE/vmlinuz" ] && return
  local deb=$WORK/deb image m
  image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
  mkdir -p "$deb" "$CACHE/modules"
  download "$deb" "$image" busybox-static
  for m in $MODULES; do find "$deb/tree/lib/modules" -name "$m.ko" -exec cp {} "$CACHE/modules/" \;; done
  [ -e "$CACHE/modules/siw.ko" ] || build_siw "$deb" "${image#linux-image-}"
  for m in $MODULES; do [ -e "$CACHE/modules/$m.ko" ] || die "$image has no uncompressed $m.ko"; done
  cp "$deb/tree/bin/busybox" "$CACHE/"
  cp "$deb"/tree/boot/vmlinuz-* "$CACHE/vmlinuz" # last: it marks the cache as complete
  rm -rf "$deb"
}

# An initramfs of busybox, the modules, and this machine's RDMA tools with their libraries.
build_initramfs() {
  local root=$WORK/root t files=()
  mkdir -p "$root"/{bin,dev,proc,sys,tmp}
  cp "$CACHE/busybox" "$root/bin/"
  cp -r "$CACHE/modules" "$root/"
  for t in $TOOLS; do files+=("$(command -v "$t")") || die "$t is not installed"; done
  cp "${files[@]}" "$root/bin/"
  # Providers and libgcc_s (for pthread_cancel) are opened at run time; ldd misses them.
  local opened=(/usr/lib/x86_64-linux-gnu/{libibverbs/lib{rxe,siw}-rdmav*.so,libgcc_s.so.1})
  ldd "${files[@]}" "${opened[@]}" | awk '/^\t/ {for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i}' |
    sort -u | xargs cp -L --parents -t "$root" "${opened[@]}" /etc/libibverbs.d/{rxe,siw}.driver

  cat > "$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for m in $(echo $MODULES); do insmod /modules/\$m.ko; done
ulimit -l unlimited
echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set lo up; ip link set eth0 mtu $MTU up
ip addr add 192.0.2.1\$guest/24 dev eth0; ip addr add fd00::1\$guest/64 dev eth0
rdma link add rxe0 type rxe netdev eth0
# The second serial port takes one shell line at a time and ends each answer with its status.
exec 3<> /dev/ttyS1; stty raw -echo <&3
echo "@@status 0" >&3
while read -r line <&3; do sh -c "\$line" < /dev/null >&3 2>&1; echo "@@status \$?" >&3; done
INIT
  chmod +x "$root/init"
  (cd "$root" && find . | "$CACHE/busybox" cpio -o -H newc 2> /dev/null) > "$WORK/initramfs"
}

# `guest N LINE` runs LINE in guest N and returns its status; `guest N` awaits the boot.
write_guest_command() {
  mkdir -p "$WORK/bin"
  cat > "$WORK/bin/guest" <<'GUEST'
#!/bin/bash
port=$(dirname "$0")/../serial$1; shift
exec 3<> "$port.out" 4<> "$port.in"
[ $# -eq 0 ] || echo "$*" >&4
while IFS= read -r -t "${GUEST_TIMEOUT:-120}" line <&3; do
  case $line in *"@@status "*) printf %s "${line%@@status *}"; exit "${line##* }" ;; esac
  echo "$line"
done
echo "guest: no answer" >&2; exit 124
GUEST
  chmod +x "$WORK/bin/guest"
  PATH=$WORK/bin:$PATH
}

start_guests() {
  local n started=$SECONDS
  ip link set lo up
  ip link add br0 address 02:00:00:00:00:01 mtu "$MTU" type bridge mcast_snooping 0
  for n in $(seq "$1"); do
    ip tuntap add "tap$n" mode tap
    ip link set "tap$n" mtu "$MTU" master br0 up
    mkfifo "$WORK/serial$n".{in,out}
    # vnet_hdr=off turns offloads off, so the tap carries finished, MTU-sized frames.
    qemu-system-x86_64 -accel tcg -m 512 -nodefaults -display none -no-reboot \
      -kernel "$CACHE/vmlinuz" -initrd "$WORK/initramfs" \
      -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests guest=$n" \
      -serial "file:$WORK/console$n" -serial "pipe:$WORK/serial$n" \
      -netdev "tap,id=net,ifname=tap$n,script=no,downscript=no,vnet_hdr=off" \
      -device "virtio-net-pci,netdev=net,mac=02:00:00:00:00:1$n,romfile=" < /dev/null &
  done
  ip link set br0 up
  ip addr add 192.0.2.1/24 dev br0
  ip addr add fd00::1/64 dev br0 nodad
  for n in $(seq "$1"); do guest "$n" || { cat "$WORK/console$n" >&2; die "guest $n did not boot"; }; done
  echo "linux-peer: $1 guest(s) up in $((SECONDS - started)) s" >&2
}

cleanup() {
  local pids; pids=$(jobs -p)
  [ -z "$pids" ] || kill $pids 2> /dev/null || true
  wait
  rm -rf "$WORK"
}

[ $# -gt 0 ] || die "usage: $0 CMD..."

# First pass: download while the network is reachable, then start again in a new
# namespace. The bridge and the taps vanish with that namespace.
if [ -z "${LINUX_PEER_WORK:-}" ]; then
  WORK=$(mktemp -d)
  trap cleanup EXIT
  CACHE=${CACHE:-$WORK/cache}
  fetch_kernel
  build_initramfs
  flags=(--net); [ "$(id -u)" -eq 0 ] || flags+=(--map-root-user)
  CACHE=$CACHE LINUX_PEER_WORK=$WORK exec unshare "${flags[@]}" bash "$0" "$@"
fi

WORK=$LINUX_PEER_WORK
unset LINUX_PEER_WORK
trap cleanup EXIT
trap 'exit 130' INT TERM
write_guest_command
start_guests 1
"$@" <&0 & wait $!
