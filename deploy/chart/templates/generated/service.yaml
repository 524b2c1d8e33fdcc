{{- /* deploy/update generates this file from `pilotlight install`. */}}
{{- if eq .Values.expose "nodeport" "lb" }}
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: {{ .Release.Namespace | quote }}
spec:
  externalTrafficPolicy: Local
  ports:
  - name: https
{{- end }}
{{- if eq .Values.expose "nodeport" }}
    nodePort: 32623
{{- end }}
{{- if eq .Values.expose "nodeport" "lb" }}
    port: 22623
    protocol: TCP
    targetPort: https
{{- end }}
{{- if and (eq .Values.expose "nodeport" "lb") (.Values.netboot) }}
  - name: http
{{- end }}
{{- if and (eq .Values.expose "nodeport") (.Values.netboot) }}
    nodePort: 32624
{{- end }}
{{- if and (eq .Values.expose "nodeport" "lb") (.Values.netboot) }}
    port: 22624
    protocol: TCP
    targetPort: http
{{- end }}
{{- if eq .Values.expose "nodeport" "lb" }}
  selector:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
{{- end }}
{{- if eq .Values.expose "nodeport" }}
  type: NodePort
{{- end }}
{{- if eq .Values.expose "lb" }}
  type: LoadBalancer
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: pilotlight
  name: pilotlight-webhook
  namespace: {{ .Release.Namespace | quote }}
spec:
  ports:
  - name: https
    port: 443
    targetPort: 9443
  selector:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
