# A unit of your own, started at every boot.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 40-hello-unit
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    systemd:
      units:
        - name: hello.service
          enabled: true
          contents: |
            [Unit]
            Description=Say hello in the journal

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=/usr/bin/echo Hello from pilotlight

            [Install]
            WantedBy=multi-user.target
