# Put this into the Application that holds your MachineConfigs. Every rollout waits from before the first wave until after the last.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight-hold
  namespace: pilotlight-system
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pilotlight-hold
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
rules:
  - apiGroups: [machineconfiguration.openshift.io, mco.in-cloud.io]
    resources: [machineconfigpools]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotlight-hold
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pilotlight-hold}
subjects:
  - {kind: ServiceAccount, name: pilotlight-hold, namespace: pilotlight-system}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pilotlight-hold
  namespace: pilotlight-system
  annotations: {argocd.argoproj.io/hook: PreSync}
spec:
  template:
    spec:
      serviceAccountName: pilotlight-hold
      restartPolicy: Never
      containers:
        - name: kubectl
          image: registry.k8s.io/kubectl:v1.34.0
          args: [annotate, machineconfigpools, --all, --overwrite, pilotlight.dev/hold=argocd]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pilotlight-release
  namespace: pilotlight-system
  annotations: {argocd.argoproj.io/hook: PostSync}
spec:
  template:
    spec:
      serviceAccountName: pilotlight-hold
      restartPolicy: Never
      containers:
        - name: kubectl
          image: registry.k8s.io/kubectl:v1.34.0
          args: [annotate, machineconfigpools, --all, pilotlight.dev/hold-]
