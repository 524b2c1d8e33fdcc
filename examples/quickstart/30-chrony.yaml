# Keeps the clock right. The source is the output of `base64 -w0` for this text:
#
#   pool pool.ntp.org iburst
#   driftfile /var/lib/chrony/drift
#   makestep 1.0 3
#   rtcsync
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 30-chrony
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/chrony.conf
          mode: 0644
          contents:
            source: data:;base64,cG9vbCBwb29sLm50cC5vcmcgaWJ1cnN0CmRyaWZ0ZmlsZSAvdmFyL2xpYi9jaHJvbnkvZHJpZnQKbWFrZXN0ZXAgMS4wIDMKcnRjc3luYwo=
    systemd:
      units:
        - name: chronyd.service
          enabled: true
