# The machine in QEMU. The server knows it by its MAC address, and gives it this name.
apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata:
  name: demo
spec:
  pool: worker
  match:
    mac: ["52:54:00:12:34:56"]
