{{- if include "feedline.replicated" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "feedline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "feedline.selector" . | nindent 6 }}
{{- end }}
