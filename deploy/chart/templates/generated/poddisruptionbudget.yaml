{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: pilotlight
  unhealthyPodEvictionPolicy: AlwaysAllow
