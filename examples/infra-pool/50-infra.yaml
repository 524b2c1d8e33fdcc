# Only `infra` gets this. It merges after every config of `worker`, whatever the names.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-infra
  labels:
    machineconfiguration.openshift.io/role: infra
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/motd
          contents:
            source: data:,An%20infra%20node.%0A
        - path: /etc/systemd/journald.conf.d/10-persistent.conf
          mode: 0644
          contents:
            source: data:,%5BJournal%5D%0AStorage=persistent%0A
