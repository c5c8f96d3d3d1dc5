image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs `catalog`.
replicas: 1

# A Secret that holds the URL of the PostgreSQL database that replicas share.
# Without it the catalog is SQLite, on a volume that the chart claims.
catalog:
  secretName: ""
  key: uri

# A Secret with the keys `token` and `read-token`. Without it the chart makes one, and keeps it
# across upgrades. Tools that only render templates, such as Argo CD, need this set.
tokens:
  secretName: ""

# A kubernetes.io/tls Secret. With it, the port speaks TLS.
tls:
  secretName: ""

# The source of the volume at /data, such as `persistentVolumeClaim: {claimName: datasets}`.
data: {}

# Indexes, snapshots and, without `catalog`, the catalog.
state:
  size: 20Gi
  storageClassName: ""

# Further variables, such as `FEEDLINE_MEMORY_BUDGET: 8GiB`, and Secrets or ConfigMaps full of them.
env: {}
envFrom: []

# Seconds for the requests in flight when a pod is stopped.
drainSeconds: 20

resources:
  requests:
    cpu: "4"
    memory: 8Gi
  limits:
    memory: 8Gi

service:
  type: ClusterIP
  port: 8470

# Needs `catalog`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Percent of the requested CPU.
  cpuUtilization: 70
  # Open streams for each replica, or 0 to scale on CPU alone. Needs a custom metrics adapter.
  openStreams: 0

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # How Prometheus verifies the server, if `tls` is set.
  tlsConfig: {}

serviceAccountName: ""
# Replicas give the same float bits only on the same kind of CPU, so choose one here.
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
