{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
{{- if eq .Values.api "lite" }}
  - mco-controller.in-cloud.io
{{- end }}
{{- if eq .Values.api "openshift" }}
  - machine-config-controller
{{- end }}
  resources:
  - leases
  verbs:
  - list
  - watch
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-cluster-api
rules:
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightmachines
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightmachinetemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightmachines/status
  verbs:
  - patch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightclusters/status
  verbs:
  - patch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - pilotlightmachinetemplates/status
  verbs:
  - patch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machines
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - clusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-config-reader
rules:
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
rules:
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
  - machineconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
  - machineconfigpools
  verbs:
  - get
  - list
  - watch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
  resources:
  - kubeletconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
{{- if eq .Values.api "openshift" }}
  - containerruntimeconfigs
{{- end }}
{{- if eq .Values.api "lite" }}
  - renderedmachineconfigs
{{- end }}
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - poolpolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
  - list
  - watch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
  - machineconfigpools/status
  verbs:
  - patch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
  resources:
  - kubeletconfigs/status
  verbs:
  - patch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - containerruntimeconfigs/status
  verbs:
  - patch
- apiGroups:
{{- end }}
  - pilotlight.dev
  resources:
  - hosts/status
  verbs:
  - patch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
{{- if eq .Values.api "openshift" }}
  - machineconfigs
{{- end }}
{{- if eq .Values.api "lite" }}
  - renderedmachineconfigs
{{- end }}
  verbs:
  - create
  - update
  - patch
  - delete
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
  - machineconfigpools
  verbs:
  - create
  - patch
- apiGroups:
  - pilotlight.dev
  resources:
  - hostparts
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests
  verbs:
  - list
  - watch
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests/approval
  verbs:
  - patch
- apiGroups:
  - certificates.k8s.io
  resourceNames:
  - kubernetes.io/kube-apiserver-client-kubelet
  resources:
  - signers
  verbs:
  - approve
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - pilotlight-bootstrappers
  resources:
  - clusterrolebindings
  verbs:
  - get
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - clusterrolebindings
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-nodes
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
{{- if eq .Values.api "openshift" }}
  - machine-config-controller
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco-controller.in-cloud.io
{{- end }}
  resources:
  - leases
  verbs:
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machines
  verbs:
  - get
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - pilotlight-webhook
  resources:
  - validatingwebhookconfigurations
  verbs:
  - get
  - update
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-machine-api
rules:
- apiGroups:
  - machine.openshift.io
  resources:
  - machines
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - machine.openshift.io
  resources:
  - machinesets
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - machine.openshift.io
  resources:
  - machinehealthchecks
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machine.openshift.io
  resources:
  - machines/status
  verbs:
  - patch
- apiGroups:
  - machine.openshift.io
  resources:
  - machinesets/status
  verbs:
  - patch
- apiGroups:
  - machine.openshift.io
  resources:
  - machinehealthchecks/status
  verbs:
  - patch
- apiGroups:
  - machine.openshift.io
  resources:
  - machinesets/finalizers
  verbs:
  - update
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - cluster-api-provider-machineset-leader
  resources:
  - leases
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
{{- end }}
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-machine-set-reader
rules:
- apiGroups:
  - machine.openshift.io
  resources:
  - machinesets
  verbs:
  - list
  - watch
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
rules:
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
  - machineconfigpools
  verbs:
  - get
  - list
  - watch
- apiGroups:
{{- if eq .Values.api "openshift" }}
  - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
  - mco.in-cloud.io
{{- end }}
  resources:
{{- if eq .Values.api "openshift" }}
  - machineconfigs
{{- end }}
{{- if eq .Values.api "lite" }}
  - renderedmachineconfigs
{{- end }}
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - poolpolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
  - watch
