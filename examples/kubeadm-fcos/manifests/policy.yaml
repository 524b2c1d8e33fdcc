apiVersion: pilotlight.dev/v1alpha1
kind: PoolPolicy
metadata:
  name: worker
spec:
  access: Token
  # Kernel arguments and the image are applied before the kubelet first starts.
  agent: Cluster
  join:
    apiServer: https://api.example.com:6443
    runtime: containerd
    kubelet:
      source: https://dl.k8s.io/release/v1.34.0/bin/linux/amd64/kubelet
      # Replace this with what is at that URL with .sha256 added.
      hash: sha256-0000000000000000000000000000000000000000000000000000000000000000
  nodeLabels:
    example.com/provisioned-by: pilotlight
