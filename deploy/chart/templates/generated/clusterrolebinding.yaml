{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-bootstrappers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-bootstrapper
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:pilotlight
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-cluster-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-cluster-api
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-config-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-config-reader
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: {{ .Release.Namespace | quote }}
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-machine-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-machine-api
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- if .Values.machines }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-machine-set-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-machine-set-reader
subjects:
- kind: ServiceAccount
  name: pilotlight-server
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-server
subjects:
- kind: ServiceAccount
  name: pilotlight-server
  namespace: {{ .Release.Namespace | quote }}
