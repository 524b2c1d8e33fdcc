# shellcheck shell=bash disable=SC2034 # The scripts that read this file use its variables.
# What the release scripts share. A path in their arguments is relative to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=integration/tools.sh
source integration/tools.sh

version=$(sed -n '/^\[package\]/,/^$/s/^version = "\(.*\)"$/\1/p' Cargo.toml)
[ -n "$version" ] || fail "Cargo.toml has no version"

architectures=(amd64 arm64)
image_archive=pilotlight-$version-image.tar
chart_archive=pilotlight-$version.tgz

binary_name() {
  echo "pilotlight-$version-linux-$1"
}

usage() {
  echo "usage: release/$(basename "$0") $*" >&2
  exit 2
}
