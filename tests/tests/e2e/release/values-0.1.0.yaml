# The default values of the chart 0.1.0, which `helm upgrade --reuse-values` gives to later charts.
image:
  repository: podfit
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

layout: separate

largestNode: {}

crds:
  install: true

recommender:
  enabled: true
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  persistence:
    enabled: false
    size: 1Gi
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
  certManager: false

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}

hpa:
  enabled: false
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 40m, memory: 96Mi}
  controller: false
  dryRun: false
  scaledObjectMode: hpa
  secretNamespaces: []
  jobNamespaces: []
