{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
spec:
  policyName: pilotlight-agent
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: grants
    app.kubernetes.io/name: pilotlight
  name: pilotlight-grants
spec:
  policyName: pilotlight-grants
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: node-tokens
    app.kubernetes.io/name: pilotlight
  name: pilotlight-node-tokens
spec:
  policyName: pilotlight-node-tokens
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
spec:
  policyName: pilotlight-server
  validationActions:
  - Deny
