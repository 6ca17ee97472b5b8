# Required: an image built from the repository's Dockerfile, such as registry.example.com/tollgate:0.1.0.
image: ""
imagePullSecrets: []

# Required: a Secret with DATABASE_URL, TOLLGATE_ADMIN_TOKEN and TOLLGATE_CLUSTER_KEY (64 hex digits).
# Each of its keys becomes an environment variable.
existingSecret: ""

# Required: where people open the console, such as https://tollgate.example.com.
publicUrl: ""

# The [storage] table of docs/storage.md. With a url, such as s3://bucket/prefix, sessions outlive their worker. Put
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the Secret, or set worker.serviceAccountName.
storage:
  url: ""
  endpoint: ""
  region: ""

# The [previews] table of docs/previews.md. Its url is a wildcard on another domain, such as https://*.preview.example.net.
previews:
  url: ""

# The [teams] tables of docs/teams.md, such as:
#   web: { profiles: [coding], groups: { reviewer: [web-engineers] }, quota: { sessions: 500 } }
teams: {}

# The rest of tollgate.toml.
config: ""

# More variables for every node, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

# Keep this above twice cluster.drain_seconds, which is 25 unless `config` sets it.
terminationGracePeriodSeconds: 60

# An Ingress for the hosts of publicUrl and previews.url. It must pass WebSockets, and not buffer responses.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secrets with each host's certificate.
  tlsSecret: ""
  previewsTlsSecret: ""

# For the Prometheus Operator.
monitoring:
  # A Secret whose key `token` is an observer's token. With it, a PodMonitor scrapes every node.
  tokenSecret: ""
  # Whether to make a PrometheusRule of deploy/alerts.yml.
  alerts: false
  # The labels by which your Prometheus selects both.
  labels: {}

api:
  replicas: 2
  podAnnotations: {}
  resources:
    requests: { cpu: 250m, memory: 128Mi }
    limits: { memory: 1Gi }

worker:
  # Before lowering this, drain the last workers with `tollgate node drain`. Without storage.url, their sessions are stranded.
  replicas: 2
  podAnnotations: {}
  # An account with a web identity that may use the bucket.
  serviceAccountName: ""
  # A RuntimeClass whose containers may write their cgroup, such as a containerd runtime with `cgroup_writable = true`.
  # With one, the kernel enforces each session's limits. Otherwise they are monitored.
  runtimeClassName: ""
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { memory: 16Gi }
  storage: 100Gi
  storageClassName: null
  nodeSelector: {}
  tolerations: []
  # deploy/seccomp/tollgate.json, copied beneath the kubelet's seccomp folder on each machine.
  seccompProfile: { type: Localhost, localhostProfile: tollgate.json }
  # deploy/apparmor/tollgate-container, loaded on each machine. Set this to null where there is no AppArmor.
  appArmorProfile: { type: Localhost, localhostProfile: tollgate-container }
