# This lets every kubelet read the cluster's MachineConfiguration, and no config.
# The controller grants each kubelet its own node's configs, and Kubernetes lets it do all else that an agent needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotlight-config-reader-nodes
  labels: {app.kubernetes.io/name: pilotlight}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pilotlight-config-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
