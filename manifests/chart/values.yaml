image:
  # No image is published: build and push one with `make image`.
  repository: podfit
  # The chart's appVersion if empty. It is not used if the repository ends in a digest.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# `separate` gives each component a Deployment. `sidecar` runs the recommender in the webhook's pods.
layout: separate

# What the largest node that a node autoscaler can add offers to pods, such as {cpu: 31, memory: 120Gi}. Without it, no pod
# is made larger than a present node can hold.
largestNode: {}

# A Prometheus server with cAdvisor's metrics, such as http://prometheus.monitoring:9090. The recommender reads earlier
# usage from it, so that a new VPA starts with history, and the updater checks it for CPU throttling.
prometheusAddress: ""

# Never lower a limit below its template's, unless a VPA has the annotation podfit.io/keep-limits: "false".
keepLimits: false

# Return every pod to its template's resources, and leave new pods alone. Use this before you uninstall.
restore: false

crds:
  # Installs the CRDs that the cluster lacks, and keeps them on uninstall. Those that someone else installed are left
  # alone. Turn this off if they exist and the chart is rendered without the cluster, as Argo CD does.
  install: true

# Added to every object and pod, except the CRDs.
commonLabels: {}

# For every pod, on top of runAsNonRoot and the RuntimeDefault seccomp profile. Set an ID to null to leave it to the
# cluster. On OpenShift, these three defaults are left out without that.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# For every container, on top of a read-only root file system, no privilege escalation and no capabilities.
securityContext: {}

# Every component also takes these, which go into its pods as written: env, volumes, volumeMounts, nodeSelector,
# tolerations, affinity, priorityClassName, podAnnotations, podLabels and topologySpreadConstraints. A constraint without
# a labelSelector selects the component's own pods. Without any constraint, replicas prefer different nodes. A component's
# serviceAccountAnnotations go on its ServiceAccount.

recommender:
  enabled: true
  # More than one gives a standby.
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # Without a claim, history outlives a pod in VerticalPodAutoscalerCheckpoints.
  persistence:
    enabled: false
    size: 1Gi
    # The cluster's default if empty.
    storageClassName: ""

updater:
  enabled: true
  replicas: 1
  # How long one pod must stay healthy at a lower limit before the others follow: 10m if empty, and 0 for no trials.
  trialPeriod: ""
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}

webhook:
  enabled: true
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  # Has cert-manager issue the certificate. Otherwise the webhook issues and renews its own.
  certManager: false
  # For a control plane that cannot reach the pod network, such as EKS with Calico. Both ports must be free on the nodes.
  hostNetwork: false
  port: 8000
  metricsPort: 8944

monitoring:
  # Both need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to these objects, for the operator to select them by.
  labels: {}

# The horizontal autoscaler. It is off unless asked for, so that it never takes over from a KEDA that is running.
hpa:
  enabled: false
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 40m, memory: 96Mi}
  # Acts on HorizontalPodAutoscalers. This is for control planes whose own HPA controller is switched off.
  controller: false
  # Logs what it would do, writes nothing, and serves no external metrics.
  dryRun: false
  # `hpa` generates an HPA for each ScaledObject and serves external.metrics.k8s.io, as KEDA does. `direct` writes
  # /scale itself, and needs neither. `off` leaves KEDA's objects alone.
  scaledObjectMode: hpa
  # The namespaces in which triggers may read Secrets and ConfigMaps. A ClusterTriggerAuthentication needs the release's.
  secretNamespaces: []
  # The namespaces in which ScaledJobs may start Jobs.
  jobNamespaces: []
  # The namespaces whose triggers may use the worker's cloud identity. Give the worker that identity with
  # serviceAccountAnnotations and podLabels.
  podIdentityNamespaces: []
  # The ServiceAccounts, each as NAMESPACE/NAME, for which a boundServiceAccountToken may be issued.
  boundServiceAccounts: []

# The node autoscaler. It does nothing while Cluster Autoscaler is active.
nodes:
  enabled: false
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # `clusterapi` or `externalgrpc`.
  cloudProvider: clusterapi
  # A Secret whose key `value` is the file for --cloud-config: the management cluster's kubeconfig, or the gRPC provider's
  # settings. All its keys are mounted in /cloud-config.
  cloudConfigSecret: ""
  # Which groups to manage, such as "clusterapi:namespace=fleet,clusterName=shop".
  autoDiscovery: []
  # Logs what it would do, and writes nothing.
  dryRun: false
