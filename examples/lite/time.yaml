# Where two configs have one path, the one with the higher priority replaces the other's entry.
apiVersion: mco.in-cloud.io/v1alpha1
kind: MachineConfig
metadata:
  name: time
  labels:
    mco.in-cloud.io/pool: worker
spec:
  priority: 10
  files:
    - path: /etc/chrony.conf
      mode: 0644
      content: |
        pool pool.ntp.org iburst
        rtcsync
  systemd:
    units:
      - name: chronyd.service
        enabled: true
        state: started
---
apiVersion: mco.in-cloud.io/v1alpha1
kind: MachineConfig
metadata:
  name: site-time
  labels:
    mco.in-cloud.io/pool: worker
spec:
  priority: 60
  files:
    - path: /etc/chrony.conf
      content: |
        server ntp.example.com iburst
        rtcsync
