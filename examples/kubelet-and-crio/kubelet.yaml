# The kubelet must run with --config-dir=/etc/kubernetes/kubelet.conf.d; see docs/kubelet-and-crio.md.
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata:
  name: dense-workers
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/worker: ""
  autoSizingReserved: true
  logLevel: 3
  tlsSecurityProfile:
    type: Intermediate
  kubeletConfig:
    maxPods: 250
    serializeImagePulls: false
    shutdownGracePeriod: 1m30s
