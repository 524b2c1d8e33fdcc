apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata:
  name: worker-7
spec:
  pool: worker
  nodeLabels:
    topology.kubernetes.io/zone: dc1
