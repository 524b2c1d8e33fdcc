{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/name: pilotlight
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: pilotlight
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 50
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/name: pilotlight
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - controller
        env:
        - name: PILOTLIGHT_API
{{- if eq .Values.api "openshift" }}
          value: openshift
{{- end }}
{{- if eq .Values.api "lite" }}
          value: lite
{{- end }}
        - name: PILOTLIGHT_SHARED_CA
          value: "true"
        - name: PILOTLIGHT_CERTS_DIR
          value: /run/pilotlight
{{- if .Values.url }}
        - name: PILOTLIGHT_URL
          value: {{ include "pilotlight.url" . }}
{{- end }}
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        - name: POD_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        - name: PILOTLIGHT_WEBHOOK_LISTEN
          value: ":9443"
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: ":22626"
        image: {{ include "pilotlight.image" . }}
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /livez
            port: 22626
          periodSeconds: 20
          timeoutSeconds: 5
        name: controller
        ports:
        - containerPort: 9443
          name: webhook
          protocol: TCP
        - containerPort: 22626
          name: admin
          protocol: TCP
        readinessProbe:
          failureThreshold: 2
          httpGet:
            path: /readyz
            port: 22626
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 300
          httpGet:
            path: /livez
            port: 22626
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /run/pilotlight
          name: certs
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      serviceAccountName: pilotlight-controller
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      volumes:
      - emptyDir:
          medium: Memory
        name: certs
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: pilotlight
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/name: pilotlight
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 50
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: server
                  app.kubernetes.io/name: pilotlight
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - serve
        env:
        - name: PILOTLIGHT_API
{{- if eq .Values.api "openshift" }}
          value: openshift
{{- end }}
{{- if eq .Values.api "lite" }}
          value: lite
{{- end }}
        - name: PILOTLIGHT_SHARED_CA
          value: "true"
        - name: PILOTLIGHT_CERTS_DIR
          value: /run/pilotlight
{{- if .Values.url }}
        - name: PILOTLIGHT_URL
          value: {{ include "pilotlight.url" . }}
{{- end }}
        - name: PILOTLIGHT_LISTEN
          value: ":22623"
        - name: PILOTLIGHT_SAN
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.hostIP
{{- if .Values.netboot }}
        - name: PILOTLIGHT_HTTP_LISTEN
          value: ":22624"
        - name: PILOTLIGHT_ASSETS
          value: /assets
{{- end }}
        - name: PILOTLIGHT_FLEET_PAGE
          value: local
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: ":22625"
        image: {{ include "pilotlight.image" . }}
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /livez
            port: 22625
          periodSeconds: 20
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: 22623
{{- if eq .Values.expose "host" }}
          hostPort: 22623
{{- end }}
          name: https
{{- if or (not .Values.url) (eq .Values.expose "host") (.Values.netboot) }}
          protocol: TCP
{{- end }}
{{- if .Values.netboot }}
        - containerPort: 22624
{{- end }}
{{- if and (eq .Values.expose "host") (.Values.netboot) }}
          hostPort: 22624
{{- end }}
{{- if .Values.netboot }}
          name: http
{{- end }}
{{- if or (.Values.netboot) (and (eq .Values.expose "nodeport" "lb") (.Values.url)) }}
          protocol: TCP
{{- end }}
        - containerPort: 22625
{{- if eq .Values.expose "host" }}
          hostPort: 22625
{{- end }}
          name: admin
          protocol: TCP
        readinessProbe:
          failureThreshold: 2
          httpGet:
            path: /readyz
            port: 22625
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 300
          httpGet:
            path: /livez
            port: 22625
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /run/pilotlight
          name: certs
{{- if .Values.netboot }}
        - mountPath: /assets
          name: assets
          readOnly: true
{{- end }}
      enableServiceLinks: false
{{- if eq .Values.expose "host" }}
      hostNetwork: true
{{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      serviceAccountName: pilotlight-server
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      volumes:
      - emptyDir:
          medium: Memory
        name: certs
{{- if .Values.netboot }}
      - hostPath:
          path: /var/lib/pilotlight-assets
          type: DirectoryOrCreate
        name: assets
{{- end }}
