#!/bin/sh
# Written by pilotlight. Guards a disk before an install, and tells the server how far that is.
set -eu
here=$(dirname "$0")
url='' token='' id='' disk='' wipe='' begun_on='' pointer=''
# shellcheck source=/dev/null
. "$here/install.env"

# Waits for a server that is away, and fails if it says no.
report() {
  while :; do
    status=$(printf '%s' "${token:+Authorization: Bearer $token}" |
      curl --silent --show-error --globoff --max-time 30 --cacert "$here/ca.crt" --header @- \
        --data "{\"install\": {\"id\": $id, \"stage\": \"$1\", \"disk\": \"${2:-}\"}}" \
        --output /dev/null --write-out '%{http_code}' --url "$url") || true
    case $status in
    200) return ;;
    4??) echo "pilotlight: the server refuses the report '$1' with $status" >&2 && return 1 ;;
    *) sleep 3 ;;
    esac
  done
}

check() {
  # A name such as /dev/sda may be another disk's in the next boot.
  about=$(lsblk --nodeps --noheadings --bytes --output WWN,SERIAL,MODEL,SIZE "$disk")
  mark=$(echo "$about" | sha256sum | cut -c1-32)
  signatures=$(wipefs --no-act "$disk")
  if [ -n "$signatures" ] && [ "$wipe" != true ] && [ "$mark" != "$begun_on" ]; then
    echo "pilotlight: $disk holds a system or other data; to overwrite it, run 'pilotlight hosts install --wipe'" >&2
    report refused
    exit 1
  fi
  report installing "$mark"
}

case $1 in
check) check ;;
installed) report installed ;;
booted) report booted || true; rm "$here/install.env" ;;
flatcar)
  check
  curl --fail --silent --show-error --globoff --retry 30 --output "$here/pointer.ign" --url "$pointer"
  flatcar-install -d "$disk" -i "$here/pointer.ign"
  report installed
  ;;
*) exit 2 ;;
esac
