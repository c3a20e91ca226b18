image:
  # Required. No image is published: build the Dockerfile and push it where your nodes can pull it.
  repository: ""
  # Defaults to the chart's appVersion. A digest (sha256:...) overrides it.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader, and the others are standbys.
replicas: 2

# The namespaces to serve, which must exist. Empty means all.
watchNamespaces: []

log:
  # error, warn, info, debug or trace.
  level: info
  # text or json.
  format: text

# crds, policies and userRoles are cluster-wide. If you install the chart a second time, turn them off in that release.
crds:
  # The CRDs are upgraded with the chart, and are kept on uninstall.
  install: true
policies:
  # Lets a lock name only Secrets that its author may get, and Kubernetes Leases that its author may update.
  # This policy is kept on uninstall, like the CRDs.
  tenancy: true
  # Refuses a pod that names a lock but would not wait for it.
  pods: true
userRoles:
  # The ClusterRole distlock-contender, for workloads that take locks, and roles that extend view, edit and admin.
  install: true

# Reserves a share of the API server's capacity for the operator's calls and for holders' heartbeats.
flowControl:
  enabled: true

# A Job removes the locks' finalizers after `helm uninstall`. `helm template` leaves it out, since kubectl would run it
# at once. Turn this on for a tool that renders the chart and also runs its hooks, as Argo CD does.
uninstallJob:
  alwaysRender: false

# Lets a node drain evict only one replica at a time.
podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: false
  # Peers that may scrape the metrics. Empty means none.
  metricsFrom: []
  # Egress rules, which must cover DNS, the API server and your stores. Empty leaves egress open.
  egress: []

# These two need the Prometheus Operator, which picks them up by their labels.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Alert when a lock has been held, or waited for, this long.
  heldSeconds: 21600
  waitSeconds: 1800
  # A regular expression for the names of locks that those two alerts skip, such as locks that are always held.
  ignoreLocks: ""

# A ConfigMap with a dashboard, which Grafana's sidecar picks up by its labels.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# There is no CPU limit, because a throttled operator renews locks late.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# By default the replicas prefer different nodes.
affinity: {}
