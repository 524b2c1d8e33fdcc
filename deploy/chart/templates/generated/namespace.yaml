{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-nodes
{{- if .Values.manageNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: privileged
  name: {{ .Release.Namespace | quote }}
{{- end }}
