# Workers for the cluster that pilotlight runs in. The PilotlightCluster stands in for its control plane.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: PilotlightCluster
    name: ${CLUSTER_NAME}
  controlPlaneRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: PilotlightCluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: PilotlightCluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint:
    host: ${CONTROL_PLANE_HOST}
    port: ${CONTROL_PLANE_PORT:=6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: PilotlightMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-${POOL:=worker}
spec:
  template:
    spec:
      pool: ${POOL:=worker}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-${POOL:=worker}
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-${POOL:=worker}
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-${POOL:=worker}
    spec:
      clusterName: ${CLUSTER_NAME}
      # This name stands for the pool's config alone. The pool's `join` makes the machine a node.
      bootstrap:
        dataSecretName: ${POOL:=worker}-bootstrap-data
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: PilotlightMachineTemplate
        name: ${CLUSTER_NAME}-${POOL:=worker}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-${POOL:=worker}
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-${POOL:=worker}
  checks:
    nodeStartupTimeoutSeconds: 3600
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 600}
      - {type: Ready, status: "False", timeoutSeconds: 600}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 40%
