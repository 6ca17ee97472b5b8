# Values that turn on every part of the chart.
image: registry.example.com/tollgate:0.1.0
existingSecret: tollgate
publicUrl: https://tollgate.example.com
config: |
  [approvals]
  expire_seconds = 600
storage: { url: s3://bucket/prefix, endpoint: https://s3.example.com, save_seconds: 30 }
previews: { url: "https://*.preview.example.net" }
teams:
  web: { profiles: [coding], secrets: [], groups: { reviewer: ['R&D "web"'] }, quota: { disk_mb: 2000000 } }
  data: {}
ingress: { enabled: true, className: nginx, tlsSecret: console, previewsTlsSecret: previews }
monitoring: { tokenSecret: observer, alerts: true, labels: { release: prometheus } }
worker: { serviceAccountName: bucket, runtimeClassName: writable-cgroups, podAnnotations: { example.com/note: "1" } }
