{{- /* deploy/update generates this file from `pilotlight install`. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pilotlight-agent'
    name: is-the-agent
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
      scope: "*"
  validations:
  - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent may change only the Node that it runs on
    reason: Forbidden
  - expression: object.?spec == oldObject.?spec && object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?finalizers == oldObject.metadata.?finalizers
    message: an agent may change only annotations
    reason: Forbidden
  - expression: variables.after.all(key, key in variables.own || key in variables.before && variables.after[key] == variables.before[key]) && variables.before.all(key, key in variables.own || key in variables.after && variables.before[key] == variables.after[key])
    message: an agent may change only its own annotations
    reason: Forbidden
  variables:
{{- if eq .Values.api "openshift" }}
  - expression: "[\"machineconfiguration.openshift.io/state\",\"machineconfiguration.openshift.io/currentConfig\",\"machineconfiguration.openshift.io/reason\",\"machineconfiguration.openshift.io/desiredDrain\",\"machineconfiguration.openshift.io/desiredConfig\",\"pilotlight.dev/force-reboot\",\"machineconfiguration.openshift.io/firstPivotConfig\",\"pilotlight.dev/reboot-pending\",\"machineconfiguration.openshift.io/post-config-action\",\"pilotlight.dev/current-host-part\",\"pilotlight.dev/desired-host-part\",\"pilotlight.dev/failed-revision\",\"pilotlight.dev/on-trial\",\"pilotlight.dev/owed-changes\",\"pilotlight.dev/takes-base\",\"pilotlight.dev/wanted-reboot\",\"pilotlight.dev/rebooted-for\",\"pilotlight.dev/refused-reboot\",\"pilotlight.dev/failed-os-update\"]"
{{- end }}
{{- if eq .Values.api "lite" }}
  - expression: "[\"mco.in-cloud.io/agent-state\",\"mco.in-cloud.io/current-revision\",\"mco.in-cloud.io/last-error\",\"pilotlight.dev/desired-drain\",\"mco.in-cloud.io/desired-revision\",\"mco.in-cloud.io/force-reboot\",\"mco.in-cloud.io/reboot-pending\",\"pilotlight.dev/current-host-part\",\"pilotlight.dev/desired-host-part\",\"pilotlight.dev/failed-revision\",\"pilotlight.dev/on-trial\",\"pilotlight.dev/owed-changes\",\"pilotlight.dev/takes-base\",\"pilotlight.dev/wanted-reboot\",\"pilotlight.dev/rebooted-for\",\"pilotlight.dev/refused-reboot\",\"pilotlight.dev/failed-os-update\"]"
{{- end }}
    name: own
  - expression: oldObject.metadata.?annotations.orValue({})
    name: before
  - expression: object.metadata.?annotations.orValue({})
    name: after
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: grants
    app.kubernetes.io/name: pilotlight
  name: pilotlight-grants
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pilotlight-controller'
    name: is-the-controller
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - clusterroles
      - clusterrolebindings
      - roles
      - rolebindings
      scope: "*"
  validations:
  - expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('pilotlight:')"
    message: the controller may write only its own grants
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (object.metadata.?labels.orValue({}).all(key, !key.contains('aggregate')))
    message: the controller may add to no other role
    reason: Forbidden
{{- if eq .Values.api "openshift" }}
  - expression: request.operation == 'DELETE' || (object.?rules.orValue([]).all(rule, has(rule.resourceNames) && size(rule.resourceNames) > 0 && rule.apiGroups + rule.resources in [["machineconfiguration.openshift.io","machineconfigpools"],["machineconfiguration.openshift.io","machineconfigs"],["pilotlight.dev","poolpolicies"],["pilotlight.dev","hostparts"],["","secrets"]] && rule.verbs.all(verb, verb in ['get', 'list', 'watch'])))
{{- end }}
{{- if eq .Values.api "lite" }}
  - expression: request.operation == 'DELETE' || (object.?rules.orValue([]).all(rule, has(rule.resourceNames) && size(rule.resourceNames) > 0 && rule.apiGroups + rule.resources in [["mco.in-cloud.io","machineconfigpools"],["mco.in-cloud.io","renderedmachineconfigs"],["pilotlight.dev","poolpolicies"],["pilotlight.dev","hostparts"],["","secrets"]] && rule.verbs.all(verb, verb in ['get', 'list', 'watch'])))
{{- end }}
    message: the controller may grant only the reading of named configs
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (object.?roleRef.name.orValue('pilotlight:').startsWith('pilotlight:') && object.?subjects.orValue([]).all(it, it.kind == 'User' && it.name.startsWith('system:node:') || it.kind == 'ServiceAccount' && it.namespace == 'pilotlight-nodes'))
    message: the controller may bind only its own roles, and only to nodes
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: node-tokens
    app.kubernetes.io/name: pilotlight
  name: pilotlight-node-tokens
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pilotlight-agent'
    name: is-the-agent
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - serviceaccounts/token
      scope: "*"
  validations:
  - expression: request.namespace == 'pilotlight-nodes' && request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent may have a token only for the node that it runs on
    reason: Forbidden
  - expression: object.spec.expirationSeconds <= 3600
    message: a node's token lasts an hour at most
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pilotlight-server'
    name: is-the-server
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - configmaps
      scope: "*"
  validations:
  - expression: object.metadata.name in ["pilotlight-sightings","pilotlight-bootstrap-requests"]
    message: the server may create only its own ConfigMaps
    reason: Forbidden
