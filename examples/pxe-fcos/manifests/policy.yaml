apiVersion: pilotlight.dev/v1alpha1
kind: PoolPolicy
metadata:
  name: worker
spec:
  # Only a machine that you have armed gets a token, and with it the config.
  access: Token
  # Each installed machine keeps following the server.
  agent: Converge
  # Zincati reboots a machine for an OS update only when the pool's budget allows it.
  osUpdates: Coordinated
  boot:
    kernel: fcos/{arch}/kernel
    initrd:
      - fcos/{arch}/initramfs.img
    rootfs: fcos/{arch}/rootfs.img
    installDisk: /dev/sda
