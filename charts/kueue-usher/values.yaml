# What the webhook does. The server watches it, so a change needs no restart.
policy:
  # The namespaces that it serves. Unset: those labelled kueue-usher.io/managed=true. {}: all of them.
  # kube-system, Kueue's namespace and the release's own are never served.
  # namespaceSelector: {}

  # Settings for every workload, such as {queue: main, priority: normal}.
  defaults: {}
  # Settings for some, such as [{match: {namespaces: ["*-production"]}, priority: high}].
  rules: []
  # Your kinds of GPU and TPU, such as {H100: {nodeLabels: {gpu: h100}, quota: 64}}.
  accelerators: {}
  # LocalQueues to keep in the served namespaces, such as [{name: main, clusterQueue: shared}].
  localQueues: []
  # Accelerator label keys that submitters select on and your nodes lack.
  replaceLabels: []
  # Secrets, ConfigMaps and claims that MultiKueue's workers also have.
  sharedWithWorkers: []
  # Under allowOptOut: false, only these users are believed when an object looks like a controller's child.
  trustedUsers:
    - system:kube-controller-manager
    - system:serviceaccount:kube-system:*
    - system:serviceaccount:kueue-system:*
    - system:serviceaccount:jobset-system:*
    - system:serviceaccount:lws-system:*
    - system:serviceaccount:kubeflow:training-operator
    - system:serviceaccount:kubeflow:mpi-operator
    - system:serviceaccount:kubeflow-system:*
    - system:serviceaccount:mpi-operator:mpi-operator
    - system:serviceaccount:ray-system:kuberay-operator
    - system:serviceaccount:kuberay-operator:kuberay-operator
    - system:serviceaccount:kuberay-system:kuberay-operator
    - system:serviceaccount:default:kuberay-operator
    - system:serviceaccount:appwrapper-system:appwrapper-controller-manager
    - system:serviceaccount:spark-operator:spark-operator-controller
    - system:node:*

# Where Kueue is, and the Kueue objects to make. None is made by default, and `helm uninstall` keeps them.
kueue:
  namespace: kueue-system
  configMap: kueue-manager-config
  # v1beta1 or v1beta2. Empty: the newest that the cluster serves, and v1beta2 for `helm template`.
  apiVersion: ""
  # WorkloadPriorityClasses, such as {normal: 100, high: 1000}.
  priorityClasses: {}
  # ClusterQueues in one cohort, such as {vision: {quota: {H100/reserved: 48, cpu: 500}}, shared: {}}.
  # One may have no quota, and gets what is left of each pool. Each also takes namespaceSelector, spec, and:
  #   borrowingLimit: 0            the most that it may hold beyond its share: 0, or amounts as in quota
  #   preemptLowerPriority: true   a waiting run stops runs of a lower priority in its own queue
  #   retired: true                it gives up its quota and starts nothing more, while its running work finishes
  clusterQueues: {}
  # Keeps a pool on the flavor that counts its running work, such as {H100/reserved: usher-h100}.
  flavorNames: {}
  # Keeps 0.1.0's taint on the accelerators' flavors, which only work that passes the webhook tolerates.
  flavorTaints: false
  # Lets through a change of these values that could give a pool out twice.
  allowUnsafeChanges: false
  # Node labels, widest first. They turn on topology-aware scheduling for the accelerators' flavors.
  topologyLevels: []
  # Resources to cover besides cpu, memory, ephemeral-storage, hugepages, RDMA, EFA and the accelerators'.
  extraResources: []
  # MultiKueue, as the ClusterQueue and LocalQueue `remote`.
  remote:
    # Such as [{name: east, kubeconfigSecret: east-kubeconfig}]. The Secrets are in Kueue's namespace.
    workers: []
    # The most to have dispatched at once, by resource or accelerator, such as {H100: 256}.
    quota: {}

# Kueue as a topology-aware scheduler for LeaderWorkerSets, and nothing else. Set levels and accelerator.
tas:
  # Node labels, widest first.
  levels: []
  # The label of the accelerator nodes, as key=value.
  accelerator: ""
  # The level to keep each replica within. Empty: the narrowest above the host.
  topology: ""
  # preferred or required.
  topologyMode: preferred
  # For taints besides nvidia.com/gpu, amd.com/gpu, google.com/tpu and sku=gpu.
  tolerations: []

webhook:
  # Fail refuses new work while no replica answers. Ignore lets it run unqueued.
  failurePolicy: Fail
  timeoutSeconds: 10
  # The API server's PriorityLevelConfiguration for the webhook's own requests. It must not be the one that
  # submitters use. Empty: no FlowSchema.
  priorityLevel: workload-high
  # The kinds to review. Empty: all that are known, or LeaderWorkerSet alone with `tas`.
  kinds: []
  # Kinds from Kueue's externalFrameworks to review as well, such as
  # [{apiVersion: kubeflow.org/v1, kind: Notebook, resource: notebooks, podTemplate: template}].
  externalKinds: []
  # The API server must be able to reach the pods on this port.
  port: 9443
  # A CA in PEM. With it, a caller must show a certificate that it signed.
  clientCA: ""
  # The names of which that certificate must have one. Empty: any.
  clientNames: []

# A second Deployment, which tells users why their runs wait and exports the pools' figures.
# It shares the webhook's image and pod settings. No submission ever waits for it.
controller:
  enabled: true
  # A run that holds quota with no running pod, or a pod group that has no Workload, is stuck after this long.
  stuckAfter: 10m
  # Fail a job that passes its max-run-time. Kueue only suspends it, so its submitter never hears.
  failTimedOutJobs: true
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      memory: 512Mi

certificates:
  # self: the server issues and renews its own. cert-manager: a Certificate. secret: your own Secret.
  source: self
  # For `secret`: one in the release's namespace, with tls.crt, tls.key and ca.crt.
  secretName: ""
  # For `cert-manager`, such as {kind: ClusterIssuer, name: internal}. Unset: a CA of the chart's own.
  # issuerRef: {}

  # For `self`.
  lifetime: 90d
  caLifetime: 3650d

metrics:
  port: 8080
  # Adds the label `user` to usher_device_seconds_total. Pods in opted-in namespaces cannot scrape that metric.
  perUser: false
  # The next two need the Prometheus Operator. `labels` are what your Prometheus or Grafana selects on.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# Lets traffic in on the two ports only. Each list holds NetworkPolicy peers; empty means anyone.
networkPolicy:
  enabled: false
  webhookFrom: []
  metricsFrom: []

rbac:
  # Lets us read Nodes and DaemonSets, to tell of runs that the nodes could not hold.
  readNodes: true

# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: kueue-usher
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
# debug, info, warning or error.
logLevel: info
# How long a stopping replica keeps answering, while the API server learns that it is going.
drainSeconds: 5

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# No CPU limit: throttling would delay every pod's creation.
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 512Mi

# No user is named, so that OpenShift can choose one. Elsewhere it is the image's, 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Puts the webhook's replicas on their nodes' network, for an API server that cannot reach pods. Each needs its own node.
hostNetwork: false
# Empty: system-cluster-critical, so that users' work cannot preempt our pods.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty: spread over nodes and zones where that is possible.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
extraEnv: []
fullnameOverride: ""
