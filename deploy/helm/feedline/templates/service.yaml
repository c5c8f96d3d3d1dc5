apiVersion: v1
kind: Service
metadata:
  {{- include "feedline.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  # A machine's ranks, and their reports, then reach one replica.
  sessionAffinity: ClientIP
  selector:
    {{- include "feedline.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
