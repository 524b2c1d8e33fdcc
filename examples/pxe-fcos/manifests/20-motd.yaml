# The message that greets you after logging in. Contents are a data URL, percent-escaped or in base64.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 20-motd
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
            source: data:,This%20machine%20was%20configured%20by%20pilotlight.%0A
