{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: pilotlight
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: pilotlight
    spec:
      containers:
      - args:
        - agent
        env:
        - name: PILOTLIGHT_API
{{- if eq .Values.api "openshift" }}
          value: openshift
{{- end }}
{{- if eq .Values.api "lite" }}
          value: lite
{{- end }}
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        - name: PILOTLIGHT_ROOT
          value: /host
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: 127.0.0.1:22627
        image: {{ include "pilotlight.image" . }}
        livenessProbe:
          failureThreshold: 3
          httpGet:
            host: "127.0.0.1"
            path: /livez
            port: 22627
          periodSeconds: 20
          timeoutSeconds: 5
        name: agent
        readinessProbe:
          failureThreshold: 2
          httpGet:
            host: "127.0.0.1"
            path: /readyz
            port: 22627
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
          runAsUser: 0
        startupProbe:
          failureThreshold: 300
          httpGet:
            host: "127.0.0.1"
            path: /livez
            port: 22627
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /host
          mountPropagation: HostToContainer
          name: root
      enableServiceLinks: false
      hostNetwork: true
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      serviceAccountName: pilotlight-agent
      terminationGracePeriodSeconds: 600
      tolerations:
      - operator: Exists
      volumes:
      - hostPath:
          path: /
          type: Directory
        name: root
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
