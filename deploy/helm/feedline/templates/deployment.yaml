{{- $shared := .Values.catalog.secretName }}
{{- if and (include "feedline.replicated" .) (not $shared) }}
{{- fail "replicas must share a PostgreSQL catalog: set catalog.secretName" }}
{{- end }}
{{- $scheme := include "feedline.scheme" . | upper }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "feedline.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    {{- if $shared }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "feedline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "feedline.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      # A Service named feedline would set FEEDLINE_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      serviceAccountName: {{ .Values.serviceAccountName | default "default" | quote }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "feedline.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: feedline
          image: "{{ required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: http, containerPort: 8470}
          env:
            - name: FEEDLINE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "feedline.tokens" . | quote }}, key: token}
            - name: FEEDLINE_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "feedline.tokens" . | quote }}, key: read-token}
            {{- if $shared }}
            - name: FEEDLINE_CATALOG
              valueFrom:
                secretKeyRef: {name: {{ quote $shared }}, key: {{ quote .Values.catalog.key }}}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: FEEDLINE_TLS_CERT, value: /etc/feedline/tls/tls.crt}
            - {name: FEEDLINE_TLS_KEY, value: /etc/feedline/tls/tls.key}
            {{- end }}
            - {name: FEEDLINE_DRAIN_TIMEOUT, value: {{ quote .Values.drainSeconds }}}
            {{- range $name, $value := .Values.env }}
            - name: {{ quote $name }}
              {{- /* `quote` alone would write a million as 1e+06. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          # An idle server exits at once, while the Service may still send it new trainers.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/feedline}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- if .Values.data }}
            - {name: data, mountPath: /data, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/feedline/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if $shared }}
          emptyDir: {sizeLimit: {{ quote .Values.state.size }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "feedline.name" . }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        # Worker processes hand arrays over in shared memory, of which a pod has only 64 MiB.
        - {name: shm, emptyDir: {medium: Memory}}
        {{- with .Values.data }}
        - name: data
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
