{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "feedline.metadata" $ | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "feedline.selector" $ | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "feedline.scheme" $ }}
      interval: {{ .interval }}
      authorization:
        credentials: {name: {{ include "feedline.tokens" $ | quote }}, key: read-token}
      {{- with .tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
