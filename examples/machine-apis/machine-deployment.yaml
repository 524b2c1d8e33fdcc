# Cluster API: workers that boot from pilotlight, with no bootstrap provider. The Secret is kept by
# `pilotlight controller --url U --ca F --cluster-api-namespace default --cluster-name prod`.
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata:
  name: worker
  namespace: default
spec:
  clusterName: prod
  replicas: 3
  selector: {}
  template:
    metadata:
      labels:
        node-role.kubernetes.io/worker: ""
    spec:
      clusterName: prod
      bootstrap:
        dataSecretName: worker-bootstrap-data
      infrastructureRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: Metal3MachineTemplate
        name: worker
