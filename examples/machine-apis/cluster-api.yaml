# Workers for the cluster that pilotlight runs in. The PilotlightCluster stands in for its control plane.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: prod
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: PilotlightCluster
    name: prod
  controlPlaneRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: PilotlightCluster
    name: prod
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: PilotlightCluster
metadata:
  name: prod
spec:
  controlPlaneEndpoint:
    host: api.example.com
    port: 6443
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: PilotlightMachineTemplate
metadata:
  name: prod-worker
spec:
  template:
    spec:
      pool: worker
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: prod-worker
spec:
  clusterName: prod
  replicas: 3
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: prod-worker
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: prod-worker
    spec:
      clusterName: prod
      # This name stands for the pool's config alone. The pool's `join` makes the machine a node.
      bootstrap:
        dataSecretName: worker-bootstrap-data
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: PilotlightMachineTemplate
        name: prod-worker
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: prod-worker
spec:
  clusterName: prod
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: prod-worker
  checks:
    nodeStartupTimeoutSeconds: 3600
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 600}
      - {type: Ready, status: "False", timeoutSeconds: 600}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 40%
