{{- define "pilotlight.image" -}}
{{ .Values.image | default (printf "localhost/pilotlight:%s" .Chart.AppVersion) | toJson }}
{{- end }}

{{- /* Kubernetes would expand `$(NAME)` in the value of an environment variable. */}}
{{- define "pilotlight.url" -}}
{{ regexReplaceAll "/+$" .Values.url "" | replace "$" "$$" | toJson }}
{{- end }}
