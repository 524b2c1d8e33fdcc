apiVersion: pilotlight.dev/v1alpha1
kind: PoolPolicy
metadata:
  name: worker
spec:
  agent: Converge
  # Zincati reboots a machine for an OS update only when the pool's budget allows it.
  osUpdates: Coordinated
  boot:
    kernel: fcos/{arch}/kernel
    initrd:
      - fcos/{arch}/initramfs.img
    rootfs: fcos/{arch}/rootfs.img
    # The storage machines have several SSDs, so their rows name one by its serial number.
    installDisk: {minSizeGB: 200, rotational: false}
  # The bond joins each Host's two cards.
  network:
    bond: {mode: 802.3ad}
    vlan: 120
    mtu: 9000
    gateway: 10.20.0.1
    dns: [10.20.0.2]
  vars:
    role: general
    hub_endpoint: hub.example.com:51820
    hub_public_key: "2mZxbl21xni302rWoy96g5HXJhNnqrv4oxPbHKH5A6A="
