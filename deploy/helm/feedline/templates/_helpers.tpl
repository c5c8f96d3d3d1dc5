{{- define "feedline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-feedline" .Release.Name) (contains "feedline" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "feedline.selector" -}}
app.kubernetes.io/name: feedline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "feedline.metadata" -}}
name: {{ include "feedline.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "feedline.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "feedline.tokens" -}}
{{ .Values.tokens.secretName | default (include "feedline.name" .) }}
{{- end }}

{{- define "feedline.scheme" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end }}

{{- define "feedline.replicated" -}}
{{ if or .Values.autoscaling.enabled (gt (int .Values.replicas) 1) }}true{{ end }}
{{- end }}
