{{- if not .Values.catalog.secretName }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "feedline.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # it holds the catalog
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.state.size }}
{{- end }}
