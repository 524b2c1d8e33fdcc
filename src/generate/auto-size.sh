#!/bin/sh
# Writes a kubelet drop-in that reserves memory and CPU for the system, by the machine's size.
# Usage: auto-size.sh OUTPUT [MEMORY_KIB [CPUS]]
set -eu

kib=${2:-$(sed -n 's/^MemTotal: *\([0-9]*\) kB$/\1/p' /proc/meminfo)}
cpus=${3:-$(grep -c '^cpu[0-9]' /proc/stat)}

left=$((kib / 1024))
hundredths=0
# Reserves $2 percent of the next $1 MiB.
reserve() {
  part=$((left < $1 ? left : $1))
  hundredths=$((hundredths + part * $2))
  left=$((left - part))
}
reserve 4096 25
reserve 4096 20
reserve 8192 10
reserve 114688 6
reserve "$left" 2

millicores=$((60 + 12 * (cpus - 1)))
millicores=$((millicores < 500 ? 500 : millicores))

{
  echo 'apiVersion: kubelet.config.k8s.io/v1beta1'
  echo 'kind: KubeletConfiguration'
  if [ "${PILOTLIGHT_AUTO_SIZE:-true}" = true ]; then
    echo "systemReserved: {cpu: ${millicores}m, memory: $((hundredths / 100))Mi, ephemeral-storage: 1Gi}"
  fi
} >"$1"
