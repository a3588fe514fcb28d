image:
  # No image is published: build and push one with `make image`.
  repository: podfit
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# `separate` gives each component a Deployment. `sidecar` runs the recommender in the webhook's pods.
layout: separate

crds:
  # Installs the CRDs that the cluster lacks, and keeps them on uninstall. Those that someone else installed are left
  # alone. Turn this off if they exist and the chart is rendered without the cluster, as Argo CD does.
  install: true

# Every component also takes these, which go into its pods as written: env, volumes, volumeMounts, nodeSelector,
# tolerations, affinity, priorityClassName and podAnnotations.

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

monitoring:
  # Both need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to these objects, for the operator to select them by.
  labels: {}

hpa:
  enabled: false
