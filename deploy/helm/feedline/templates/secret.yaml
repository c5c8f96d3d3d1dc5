{{- if not .Values.tokens.secretName }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "feedline.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "feedline.metadata" . | nindent 2 }}
data:
  {{- range list "token" "read-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
