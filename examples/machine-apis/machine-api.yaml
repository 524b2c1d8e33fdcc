# Three workers from the claimable Hosts of the pool `worker`. A dead one is switched off and on again.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: workers
spec:
  replicas: 3
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: workers
  template:
    metadata:
      labels:
        machine.openshift.io/cluster-api-machineset: workers
    spec:
      metadata:
        labels:
          example.com/team: platform
      providerSpec:
        value:
          apiVersion: baremetal.cluster.k8s.io/v1alpha1
          kind: BareMetalMachineProviderSpec
          customDeploy:
            method: install_coreos
          hostSelector: {}                  # such as matchLabels: {rack: r1}
          userData:
            name: worker-user-data-managed  # POOL-user-data-managed
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: workers
  annotations:
    # Without this, a dead machine is replaced by a spare at once.
    machine.openshift.io/remediation-strategy: external-baremetal
spec:
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: workers
  unhealthyConditions:
    - {type: Ready, status: Unknown, timeout: 5m}
    - {type: Ready, status: "False", timeout: 5m}
  maxUnhealthy: 2
  nodeStartupTimeout: 1h                    # from the claim, so it covers the install
