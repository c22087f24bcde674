# One image runs the operator, the store, the node cache and every sidecar. Build it from the Dockerfile.
image:
  repository: kyarn
  tag: dev
  # If set, as sha256:..., it is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Sidecars use them too, so each must also exist in every namespace that runs applications.
  pullSecrets: []

# The namespaces to serve, at most 100. Each must exist. An empty list serves all namespaces.
namespaces: []

crds:
  # Set to false if the definitions in crds/ are applied separately. Uninstalling never removes them.
  install: true

# These apply to the pods of the operator, the store and the node cache.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
# Set runAsUser, runAsGroup and fsGroup to null on a cluster that assigns ids, such as OpenShift.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

# The operator's settings.
settings:
  # The image for applications that specify none. Null selects kyarn's image.
  defaultImage: null
  # The requests of containers that specify no resources.
  defaultRequests:
    cpu: 50m
    memory: 256Mi
  sidecarResources:
    requests:
      cpu: 10m
      memory: 32Mi
  # The largest resources that one container may request.
  maximumAllocation:
    cpu: "1024"
    memory: 16Ti
  # How long an idle or starting slot is kept while its application has no matching ask.
  slotLingerSeconds: 2
  # How long a granted container may stay unstarted.
  grantExpirySeconds: 600
  # How long a sidecar may send no heartbeat before its container is considered lost.
  slotExpirySeconds: 600
  # How long a finished pod waits to upload its logs to the store.
  logWaitSeconds: 600
  # How many ended Hadoop submissions each namespace keeps. The oldest are deleted.
  maxCompletedHadoopApplications: 1000
  # How often the CA and the token keys are rotated. Running applications are not affected.
  keyRotationDays: 90
  # Changing this text starts a rotation immediately.
  keyRotationRequest: ""
  # Images and pod templates for Hadoop submissions, which specify neither. The first matching entry is used:
  #   - {types: [SPARK], queues: [batch], tags: [gpu], image: ..., env: ..., podTemplate: ..., cpuPerVcore: 500m}
  runtimes: []
  logLevel: INFO

operator:
  # One replica is the leader; the others are standbys.
  replicas: 1
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Stores logs, uploads and outputs. Without it, logs are lost when their pods are deleted.
store:
  enabled: true
  # The maximum size that one namespace may store.
  namespaceQuota: 10Gi
  # How long logs and outputs are kept after their Application is deleted.
  retentionSeconds: 604800
  # Used unless s3.url is set. Uninstalling never removes the claim.
  volume:
    size: 20Gi
    # Null is the cluster's default class.
    storageClassName: null
    existingClaim: ""
  s3:
    # s3://bucket/prefix
    url: ""
    # For a service other than Amazon's.
    endpoint: ""
    region: ""
    # A Secret whose keys are AWS_* variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""
  # For workload identity.
  serviceAccountAnnotations: {}
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Caches downloaded files on each node. Without it, every pod downloads its own files.
cache:
  enabled: true
  # Above this size, the least recently used files are evicted.
  targetSize: 10Gi
  # The limit for MapReduce's map output on one node. Above it, or when the disk is 90% full, new output is rejected.
  shuffleSize: 500Gi
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  env: []
  nodeSelector:
    kubernetes.io/os: linux
  # Applications may run on any node, so the cache does too.
  tolerations:
    - operator: Exists
  affinity: {}

# Unpacks each large file once on a node, for all of its namespace's pods. It needs a hostPath. If the cluster forbids
# that, or if `namespaces` is set, it does not run, and each pod copies its own files.
trees:
  enabled: true
  hostPath: /var/lib/kyarn
  # Above this size, unused trees are evicted. One namespace may use half of it.
  targetSize: 20Gi
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}

# Restricts ingress to kyarn's pods, if the cluster enforces NetworkPolicies. Each list has the format of a policy's
# `from`.
networkPolicy:
  enabled: false
  # The source addresses of the API server's proxy, such as [{ipBlock: {cidr: 10.0.0.0/28}}]. If empty, the HTTPS ports
  # of the operator and the store are open to all sources, because no selector can match the API server.
  apiServer: []
  # The peers that may read metrics. An empty list allows every pod.
  monitoring: []
  # The peers that may call the gateway, in addition to the pods of its namespace.
  gatewayClients: []

# The operator, the store and the node cache always serve /metrics on port 8080. These values add resources for
# Prometheus and Grafana.
monitoring:
  # A ServiceMonitor and a PrometheusRule need the Prometheus operator's CRDs. Its selectors may require labels.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap that Grafana's sidecar discovers by its labels.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# Accepts Hadoop submissions for one namespace, and runs in it. It writes the Secrets kyarn-gateway-conf and
# kyarn-gateway, which its clients mount.
gateway:
  enabled: false
  # It must exist.
  namespace: ""
  # The Hadoop user of every application. Clients must set HADOOP_USER_NAME to this value.
  user: kyarn
  # Your core-site.xml, hdfs-site.xml and so on, in a ConfigMap or a Secret of that namespace.
  hadoopConfigMap: ""
  hadoopSecret: ""
  resources:
    requests:
      cpu: 10m
      memory: 96Mi
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
