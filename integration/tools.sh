# shellcheck shell=bash
# Finds the real programs that tests and benchmarks run, and installs those that are missing.

tools=${PILOTLIGHT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/pilotlight/tools}
kubernetes_version=1.34
etcd_version=3.6.4
helm_version=4.2.0
sushy_version=2.2.0
export PATH="$PATH:/usr/sbin:/sbin:$tools/bin"

fail() {
  echo "error: $*" >&2
  exit 1
}

has() {
  local program
  for program in "$@"; do
    command -v "$program" >/dev/null || return 1
  done
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_ready() {
  has apt-get || return 1
  [ -n "${apt_updated:-}" ] || as_root apt-get update -qq || return 1
  apt_updated=1
}

# need PROGRAM_OR_FILE DEBIAN_PACKAGE
need() {
  if [[ $1 == /* && -f $1 ]] || has "$1"; then return; fi
  echo "installing $2" >&2
  if ! apt_ready || ! as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$2" >&2; then
    fail "$1 is needed, and was not found (on Debian it is in the package $2)"
  fi
}

# Ignition is unpacked and not installed, which would put it into this machine's own initramfs.
need_ignition() {
  has ignition ignition-validate && return
  echo "unpacking ignition into $tools" >&2
  mkdir -p "$tools/bin" "$tools/ignition"
  if ! apt_ready || ! (cd "$tools/ignition" && rm -f ./*.deb && apt-get download -qq ignition && dpkg -x ./*.deb .); then
    fail "ignition and ignition-validate are needed; put them on PATH"
  fi
  ln -sf "$tools"/ignition/usr/bin/ignition-validate "$tools"/ignition/usr/lib/dracut/modules.d/*ignition/ignition "$tools/bin/"
}

# install_from_conda FOLDER "PROGRAM..." PACKAGE...
install_from_conda() {
  local prefix=$tools/$1 conda program
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  mkdir -p "$tools/bin"
  rm -rf "$prefix"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:3}" >&2 || return 1
  for program in $2; do ln -sf "$prefix/bin/$program" "$tools/bin/"; done
}

need_kubernetes() {
  local programs=(kube-apiserver kube-controller-manager kube-scheduler kubeadm kubelet kubectl etcd)
  has "${programs[@]}" && return
  echo "installing Kubernetes and etcd into $tools" >&2
  mkdir -p "$tools/bin"
  install_from_conda kubernetes "${programs[*]}" "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version" etcd || true
  has "${programs[@]}" || download_kubernetes ||
    fail "${programs[*]} are needed; put them on PATH, or install micromamba and run this again"
}

download_kubernetes() {
  local machine program url etcd
  need curl curl
  machine=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  for program in kube-apiserver kube-controller-manager kube-scheduler kubeadm kubelet kubectl; do
    url="https://dl.k8s.io/release/v$kubernetes_version.0/bin/linux/$machine/$program"
    curl -fsSL -o "$tools/download" "$url" || return 1
    echo "$(curl -fsSL "$url.sha256")  $tools/download" | sha256sum --check --quiet || return 1
    install "$tools/download" "$tools/bin/$program"
  done
  etcd="etcd-v$etcd_version-linux-$machine"
  curl -fsSL -o "$tools/download" "https://github.com/etcd-io/etcd/releases/download/v$etcd_version/$etcd.tar.gz" &&
    tar -xzf "$tools/download" -C "$tools/bin" --strip-components 1 "$etcd/etcd"
}

need_helm() {
  has helm && return
  echo "installing Helm into $tools" >&2
  install_from_conda helm helm "kubernetes-helm=$helm_version" || download_helm ||
    fail "helm is needed; put it on PATH, or install micromamba and run this again"
}

download_helm() {
  local platform url
  need curl curl
  mkdir -p "$tools/bin"
  platform=linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  url="https://get.helm.sh/helm-v$helm_version-$platform.tar.gz"
  curl -fsSL -o "$tools/download" "$url" || return 1
  echo "$(curl -fsSL "$url.sha256sum" | cut -d' ' -f1)  $tools/download" | sha256sum --check --quiet || return 1
  tar -xzf "$tools/download" -C "$tools/bin" --strip-components 1 "$platform/helm"
}

# The package is unpacked and not installed, which would start a Prometheus on this machine.
need_promtool() {
  has promtool && return
  echo "unpacking promtool into $tools" >&2
  mkdir -p "$tools/bin" "$tools/promtool"
  # Before Debian 13, promtool is in the server's package.
  if ! apt_ready || ! (cd "$tools/promtool" && rm -f ./*.deb && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && dpkg -x ./*.deb .); then
    fail "promtool is needed; put it on PATH"
  fi
  ln -sf "$tools/promtool/usr/bin/promtool" "$tools/bin/"
}

need_actionlint() {
  has actionlint || install_from_conda actionlint actionlint actionlint ||
    fail "actionlint is needed; put it on PATH, or install micromamba and run this again"
}

need_sushy() {
  export PILOTLIGHT_SUSHY=$tools/sushy-$sushy_version
  [ ! -x "$PILOTLIGHT_SUSHY/bin/sushy-emulator" ] || return 0
  echo "installing sushy-emulator into $PILOTLIGHT_SUSHY" >&2
  need /usr/share/doc/python3-venv/copyright python3-venv
  if ! /usr/bin/python3 -m venv "$PILOTLIGHT_SUSHY" || ! "$PILOTLIGHT_SUSHY/bin/pip" install --quiet "sushy-tools==$sushy_version" >&2; then
    fail "sushy-tools $sushy_version is needed, and could not be installed"
  fi
}

need_qemu() {
  need qemu-system-x86_64 qemu-system-x86
  need qemu-img qemu-utils
  need /usr/lib/ipxe/qemu/efi-virtio.rom ipxe-qemu
}

# Prints a short hash of the files below some paths. A guest is built once for each version of its files.
version_of() {
  find "$@" -type f | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c1-12
}

need_guest() {
  need_qemu
  need /usr/share/ovmf/OVMF.fd ovmf
  PILOTLIGHT_GUEST="$tools/guest-$(version_of integration/guest)"
  export PILOTLIGHT_GUEST
  [ ! -f "$PILOTLIGHT_GUEST/disk" ] || return 0
  need_ignition
  need systemctl systemd
  need mmdebstrap mmdebstrap
  need mkfs.ext4 e2fsprogs
  echo "building the guest in $PILOTLIGHT_GUEST" >&2
  mkdir -p "$tools"
  as_root integration/guest/build "$PILOTLIGHT_GUEST" "$(command -v ignition)" >&2 || fail "the guest could not be built"
}

# Builds the real coreos-installer and Zincati in `coreos_programs`, beside their crates, which hold their units.
need_coreos_programs() {
  local crates=(coreos-installer@0.27.0 zincati@0.0.32) crate
  coreos_programs=$tools/$(IFS=+ && echo "${crates[*]}")
  [ ! -d "$coreos_programs/zincati" ] || return 0
  need pkg-config pkg-config
  need /usr/include/openssl/ssl.h libssl-dev
  need /usr/include/zstd.h libzstd-dev
  need /usr/include/ostree-1/ostree.h libostree-dev
  for crate in "${crates[@]}"; do
    CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_STRIP=true \
      cargo install --locked --debug --root "$coreos_programs" "$crate" || fail "$crate could not be built"
    cp -rT "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"${crate/@/-}" "$coreos_programs/${crate%@*}"
  done
}

need_ostree_guest_tools() {
  need_qemu
  need mmdebstrap mmdebstrap
  need /usr/share/keyrings/debian-archive-keyring.gpg debian-archive-keyring
}

# Installs the ostree guest's packages into a directory, and none of them on this machine.
need_ostree_packages() {
  local script=integration/ostree-guest/install-packages
  PILOTLIGHT_OSTREE_PACKAGES=$tools/ostree-packages-$(version_of $script)
  export PILOTLIGHT_OSTREE_PACKAGES
  [ ! -d "$PILOTLIGHT_OSTREE_PACKAGES" ] || return 0
  need_ostree_guest_tools
  mkdir -p "$tools"
  as_root $script "$PILOTLIGHT_OSTREE_PACKAGES" >&2 || fail "the ostree guest's packages could not be installed"
}

# need_ostree_guest [PROGRAMS]. With the directory of `need_coreos_programs`, the guest has Zincati and an installer.
need_ostree_guest() {
  local recipe=integration/ostree-guest
  need_ostree_guest_tools
  PILOTLIGHT_OSTREE_GUEST=$tools/ostree-guest-$(version_of $recipe integration/guest)${1:+-$(basename "$1")}
  export PILOTLIGHT_OSTREE_GUEST
  [ ! -d "$PILOTLIGHT_OSTREE_GUEST" ] || return 0
  echo "building the ostree guest in $PILOTLIGHT_OSTREE_GUEST" >&2
  need_ostree_packages
  as_root $recipe/build "$PILOTLIGHT_OSTREE_PACKAGES" "$PILOTLIGHT_OSTREE_GUEST" "$@" >&2 || fail "the ostree guest could not be built"
}

# A static build, as the image and new machines get it. It has no optimisation, so it shares all else with the tests.
need_static() {
  need strip binutils
  PILOTLIGHT_STATIC=$(realpath -m "${CARGO_TARGET_DIR:-target}/debug/pilotlight-static")
  export PILOTLIGHT_STATIC
  cargo rustc --locked --bin pilotlight -- -C target-feature=+crt-static
  strip "${CARGO_TARGET_DIR:-target}/debug/pilotlight" -o "$PILOTLIGHT_STATIC"
}

# The static build for arm64, without optimisation.
need_arm64_build() {
  local directory
  directory=$(realpath -m "${CARGO_TARGET_DIR:-target}/tmp/arm64")
  rm -rf "$directory"
  release/binary "$directory" arm64 dev
  PILOTLIGHT_ARM64=$(echo "$directory"/pilotlight-*)
  export PILOTLIGHT_ARM64
}
