{{- /* Refuses what values.schema.json cannot. This file makes no object. */}}
{{- $namespace := .Release.Namespace }}
{{- if not (regexMatch "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$" $namespace) }}
{{- fail "--namespace: a namespace name has at most 63 lower-case letters, digits and `-`" }}
{{- end }}
{{- /* The chart has other Roles of the same names in these namespaces. */}}
{{- if has $namespace (list "default" "kube-system" "kube-public" "kube-node-lease" "pilotlight-nodes") }}
{{- fail (printf "pilotlight needs a namespace of its own, and not %s; give --namespace pilotlight-system --create-namespace" $namespace) }}
{{- end }}
{{- if and .Values.netboot (eq .Values.expose "nodeport") (not .Values.url) }}
{{- fail "netboot with expose=nodeport needs url, since the server does not know its node port" }}
{{- end }}
