#!/bin/sh
# Written by pilotlight. Finds and guards a disk before an install or an erasure, and tells the server how far that is.
set -eu
export LC_ALL=C
here=$(dirname "$0")
url='' token='' id='' disk='' wipe='' begun_on='' pointer='' mirror='' image='' grub_lines='' grub_error=''
installed_on='' released=''
want_serial='' want_wwn='' want_model='' want_min_gb='' want_max_gb='' want_rotational=''
# shellcheck source=/dev/null
. "$here/install.env"

# Reports the stage $1, with the disk's mark $2 and the further JSON members $3.
# Waits for a server that is away, and fails if it says no.
report() {
  while :; do
    status=$(printf '%s' "${token:+Authorization: Bearer $token}" |
      curl --silent --show-error --globoff --max-time 30 --cacert "$here/ca.crt" --header @- \
        --data "{\"install\": {\"id\": $id, \"stage\": \"$1\", \"disk\": \"${2:-}\"${3:+, $3}}}" \
        --output /dev/null --write-out '%{http_code}' --url "$url") || true
    case $status in
    200) return ;;
    4??) echo "pilotlight: the server refuses the report '$1' with $status" >&2 && return 1 ;;
    *) sleep 3 ;;
    esac
  done
}

# Turns lines into JSON strings with commas between them. A token, and any character that JSON
# would have to escape, is replaced.
json_strings() {
  sed -E 's/pl1\.[A-Za-z0-9._-]*/TOKEN/g' | tr '"\134\t' "'? " | tr -c ' -~\n' '?' |
    cut -c1-200 | sed -n 's/^..*$/"&"/p' | paste -s -d, -
}

json_string() {
  text=$(printf '%s\n' "$1" | head -n 1 | json_strings)
  printf '%s' "${text:-\"\"}"
}

list_cards() {
  for card in /sys/class/net/*; do
    [ -e "$card/device" ] || continue
    speed=$(cat "$card/speed" 2>/dev/null) || speed=''
    case $speed in '' | -*) speed='' ;; esac
    echo "${card##*/} ($(cat "$card/address"), $(cat "$card/operstate")${speed:+, $speed Mb/s})"
  done
}

# Prints the JSON member that describes the machine. The server takes a report of 32 KiB at most.
hardware() {
  product=$(cat /sys/class/dmi/id/sys_vendor /sys/class/dmi/id/product_name 2>/dev/null | paste -s -d' ' -)
  cpu_model=$(sed -n 's/^model name[^:]*: *//p' /proc/cpuinfo)
  kilobytes=$(sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo)
  printf '"hardware": {"product": %s, "architecture": %s, "cpuModel": %s, "cpus": %s, "memoryBytes": %s, "disks": [%s], "cards": [%s]}' \
    "$(json_string "$product")" "$(json_string "$(uname -m)")" "$(json_string "$cpu_model")" \
    "$(grep -c '^processor' /proc/cpuinfo)" "$((${kilobytes:-0} * 1024))" \
    "$(list_disks | sed 's/: fits$//' | head -n 64 | json_strings)" "$(list_cards | head -n 32 | json_strings)"
}

# Reports that the unit $1 has failed, with the last lines of its log. The reason is the last line
# that speaks of an error.
report_failure() {
  log=$(journalctl --boot --no-pager --quiet --output cat --lines 15 --unit "$1" 2>/dev/null) || log=''
  reason=$(printf '%s\n' "$log" | grep -iE '^pilotlight:|^curl:|error' | tail -n 1)
  reason=${reason:-$1 has ended with $SERVICE_RESULT ${EXIT_STATUS:-}}
  report failed '' "\"failure\": {\"reason\": $(json_string "$reason"), \"log\": [$(printf '%s\n' "$log" | json_strings)]}"
}

# Prints a line for each block device, or for the one that is named. lsblk puts one space between
# two fields, even empty ones, and writes a space or an unprintable byte in a field as \xNN.
# The padding around a field is dropped.
list_devices() {
  lsblk --nodeps --noheadings --raw --bytes --paths \
    --output NAME,TYPE,SIZE,RO,ROTA,TRAN,VENDOR,MODEL,SERIAL,WWN "$@" |
    sed -E 's/(\\x20)* (\\x20)*/ /g' | tr ' ' '\037' | sed 's/\\x20/ /g'
}

# Reads one such line. Unlike a space, this separator makes `read` keep the empty fields.
read_device() {
  IFS=$(printf '\037') read -r name type bytes read_only rotational transport vendor model serial wwn &&
    [ -n "$name" ]
}

# Case and padding do not count, and udev writes a space as an underscore.
normal_text() {
  printf '%s\n' "$1" | tr '[:upper:]_' '[:lower:] ' | sed 's/  */ /g; s/^ //; s/ $//'
}

normal_wwn() {
  normal_text "$1" | sed -E 's/^(wwn-|nvme-)?(0x|naa\.|eui\.)?//; s/[-: ]//g'
}

# A BMC attaches its drives by USB. RAID controllers and hypervisors call real disks "virtual" too.
is_bmc_drive() {
  [ "$transport" = usb ] && normal_text "$vendor $model" |
    grep -Eq 'virtual|vmedia|vkvm|cimc|drac|ipmi|bmc|avocent|file-(stor|cd) gadget|(^| )(ilo|ami|aten|xcc)( |$)'
}

is_disk() {
  case ${name##*/} in zram* | ram* | nbd* | fd*) return 1 ;; esac
  [ "$type" = disk ]
}

# Prints why no selector may choose the disk, if there is a reason.
why_unusable() {
  if is_bmc_drive; then
    echo "a BMC's virtual drive"
  elif [ "$read_only" != 0 ] || [ "${bytes:-0}" = 0 ]; then
    echo 'read-only or without a medium'
  elif [ "$transport" = usb ] && [ -z "$disk$want_serial$want_wwn$want_model" ]; then
    # This also keeps out the drives of a BMC whose name is not known above.
    echo 'USB, so chosen only by serial, wwn or model'
  fi
}

fits() {
  [ -z "$disk" ] && [ -z "$(why_unusable)" ] || return 1
  [ -z "$want_serial" ] || [ "$(normal_text "$serial")" = "$(normal_text "$want_serial")" ] || return 1
  [ -z "$want_model" ] || [ "$(normal_text "$model")" = "$(normal_text "$want_model")" ] || return 1
  [ -z "$want_wwn" ] || { [ -n "$wwn" ] && [ "$(normal_wwn "$wwn")" = "$(normal_wwn "$want_wwn")" ]; } || return 1
  [ -z "$want_min_gb" ] || [ $((bytes / 1000000000)) -ge "$want_min_gb" ] || return 1
  [ -z "$want_max_gb" ] || [ $((bytes / 1000000000)) -le "$want_max_gb" ] || return 1
  [ -z "$want_rotational" ] || [ "$rotational" = "$want_rotational" ]
}

# Prints the disk in a selector's words. No character of the line needs an escape in JSON.
describe_disk() {
  if fits; then remark=fits; else remark=$(why_unusable); fi
  if [ "$rotational" = 1 ]; then kind=rotational; else kind='not rotational'; fi
  facts="$((${bytes:-0} / 1000000000)) GB, $kind${model:+, model $model}${serial:+, serial $serial}${wwn:+, wwn $wwn}"
  printf '%s\n' "$name ($facts)${remark:+: $remark}" | sed 's/\\x../?/g; s/  */ /g' | tr '"\134' '??' | tr -c ' -~\n' '?'
}

list_disks() {
  printf '%s\n' "$devices" | while read_device; do if is_disk; then describe_disk; fi; done
}

# Stops the install, and lists the machine's disks on the console and for the server.
refuse_disks() {
  found=$(list_disks)
  printf 'pilotlight: %s, so nothing is written. The disks are:\n%s\n' "$1" "${found:-none}" >&2
  list=$(printf '%s\n' "$found" | sed '33s/.*/more, which its console lists/; 33q' | json_strings)
  report refused '' "\"foundDisks\": [$list], $(hardware)"
  exit 1
}

read_devices() {
  # lsblk has serial numbers from udev, and a disk that udev has yet to see may fit as well.
  udevadm settle || true
  devices=$(list_devices)
}

# A name such as /dev/sda may be another disk's in the next boot, so a disk is known by this hash.
mark_of() {
  about=$(lsblk --nodeps --noheadings --bytes --output WWN,SERIAL,MODEL,SIZE "$1")
  echo "$about" | sha256sum | cut -c1-32
}

# Whether the disk $1, whose mark is $2, holds an install of ours that has been given up. Without a
# serial number or a WWN, another disk of its model would have the same mark.
is_released() {
  [ "$2" = "$released" ] && list_devices "$1" | { read_device && [ -n "$serial$wwn" ]; }
}

# Sets `disk` to the one disk that the selector fits, or makes sure that its path is a real disk's.
find_disk() {
  read_devices
  if [ -n "$disk" ]; then
    list_devices "$disk" | { read_device && ! is_bmc_drive; } ||
      refuse_disks "$disk is no disk, or is a BMC's virtual drive"
    return
  fi
  # CoreOS's installer is given this link as its disk.
  rm -f "$here/install-disk"
  fitting=$(printf '%s\n' "$devices" | while read_device; do if is_disk && fits; then echo "$name"; fi; done)
  [ -n "$fitting" ] || refuse_disks 'no disk fits installDisk'
  [ "$(echo "$fitting" | wc -l)" -eq 1 ] || refuse_disks 'several disks fit installDisk'
  disk=$fitting
  ln -s "$disk" "$here/install-disk"
}

check() {
  find_disk
  mark=$(mark_of "$disk")
  signatures=$(wipefs --no-act "$disk")
  if [ -n "$signatures" ] && [ "$wipe" != true ] && [ "$mark" != "$begun_on" ] && ! is_released "$disk" "$mark"; then
    echo "pilotlight: $disk holds a system or other data; to overwrite it, run 'pilotlight hosts install --wipe'" >&2
    report refused '' "$(hardware)"
    exit 1
  fi
  report installing "$mark" "$(hardware)"
}

# Erases the disk that was installed to. If that is not on record, installDisk names it.
erase() {
  if [ -n "$installed_on" ]; then
    read_devices
    target=$(printf '%s\n' "$devices" | while read_device; do
      if is_disk && [ "$(mark_of "$name")" = "$installed_on" ]; then echo "$name"; fi
    done)
    [ -n "$target" ] || refuse_disks 'the disk that was installed to is gone'
    [ "$(echo "$target" | wc -l)" -eq 1 ] || refuse_disks 'several disks look like the one that was installed to'
  else
    find_disk
    target=$disk
  fi
  report installing "$(mark_of "$target")" "$(hardware)"
  # The partition table goes first, so that a disk whose erasure is cut short does not boot.
  wipefs --all --force "$target"
  blkdiscard --zeroout --force "$target"
  sync
  report erased
}

fail() {
  echo "pilotlight: $1" >&2
  exit 1
}

download() {
  curl --fail --silent --show-error --globoff --location --retry 30 --output "$2" --url "$1"
}

# flatcar-install has no option for kernel arguments. GRUB reads them from the OEM partition.
add_grub_lines() {
  oem=$(lsblk --raw --noheadings --paths --output NAME,PARTLABEL "$disk" | sed -n 's/ OEM$//p')
  [ -n "$oem" ] || fail "$disk has no OEM partition for the kernel arguments"
  mkdir "$work/oem"
  mount "$oem" "$work/oem"
  printf '\n%s' "$grub_lines" >>"$work/oem/grub.cfg"
  umount "$work/oem"
}

install_flatcar() {
  [ -z "$grub_error" ] || fail "$grub_error"
  check
  work=$(mktemp -d)
  download "$pointer" "$work/pointer.ign"
  set -- -d "$disk" -i "$work/pointer.ign"
  if [ -n "$image" ]; then
    file=$work/image.bin
    download "$image" "$file"
    # flatcar-install goes by the name to tell whether an image is compressed.
    if [ "$(head -c 3 "$file" | tr -d '\0')" = BZh ]; then
      mv "$file" "$file.bz2"
      file=$file.bz2
    fi
    set -- "$@" -f "$file"
  elif [ -n "$mirror" ]; then
    set -- "$@" -b "$mirror"
  fi
  flatcar-install "$@"
  [ -z "$grub_lines" ] || add_grub_lines
  report installed
}

case $1 in
check) check ;;
installed) report installed ;;
booted) report booted || true; rm "$here/install.env" ;;
flatcar) install_flatcar ;;
erase) erase ;;
# systemd runs this step whenever a unit of the install has ended, and says how it ended.
stopped) [ "$SERVICE_RESULT" = success ] || report_failure "$2" ;;
*) exit 2 ;;
esac
