# A pool in MCO Lite's dialect. It is served as Ignition like any other.
apiVersion: mco.in-cloud.io/v1alpha1
kind: MachineConfigPool
metadata:
  name: worker
spec:
  machineConfigSelector:
    matchLabels:
      mco.in-cloud.io/pool: worker
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/worker: ""
