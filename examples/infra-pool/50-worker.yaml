# Both pools get this.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/motd
          mode: 0644
          contents:
            source: data:,A%20worker.%0A
        - path: /etc/sysctl.d/90-forwarding.conf
          mode: 0644
          contents:
            source: data:,net.ipv4.ip_forward=1%0A
