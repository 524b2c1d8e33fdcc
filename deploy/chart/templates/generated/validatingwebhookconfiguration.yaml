{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: pilotlight
  name: pilotlight-webhook
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: pilotlight-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate
  failurePolicy: Ignore
  matchConditions:
  - expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:pilotlight-controller'
    name: is-not-the-controller
  name: manifests.pilotlight.dev
  rules:
  - apiGroups:
{{- if eq .Values.api "openshift" }}
    - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
    - mco.in-cloud.io
{{- end }}
    apiVersions:
{{- if eq .Values.api "openshift" }}
    - v1
{{- end }}
{{- if eq .Values.api "lite" }}
    - v1alpha1
{{- end }}
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - machineconfigs
    scope: "*"
  - apiGroups:
{{- if eq .Values.api "openshift" }}
    - machineconfiguration.openshift.io
{{- end }}
{{- if eq .Values.api "lite" }}
    - mco.in-cloud.io
{{- end }}
    apiVersions:
{{- if eq .Values.api "openshift" }}
    - v1
{{- end }}
{{- if eq .Values.api "lite" }}
    - v1alpha1
{{- end }}
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - machineconfigpools
{{- if eq .Values.api "openshift" }}
    scope: "*"
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - kubeletconfigs
    scope: "*"
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - containerruntimeconfigs
{{- end }}
    scope: "*"
  - apiGroups:
    - pilotlight.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - poolpolicies
    scope: "*"
  - apiGroups:
    - pilotlight.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - hosts
    scope: "*"
  sideEffects: None
  timeoutSeconds: 5
