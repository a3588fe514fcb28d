{{/*
One component's container. Takes a dict: root, component, metricsPort, and optionally args, ports, volumeMounts and
sidecar. A sidecar has no readiness probe, so that it cannot take its pod out of a Service.
*/}}
{{- define "podfit.container" -}}
{{- $values := get .root.Values .component -}}
{{- $image := .root.Values.image -}}
{{- /* A values file gives a tag such as 20270115 as a float. */ -}}
{{- $tag := kindIs "float64" $image.tag | ternary (int64 $image.tag) $image.tag | default .root.Chart.AppVersion -}}
name: {{ .component }}
image: {{ contains "@" $image.repository | ternary $image.repository (print $image.repository ":" $tag) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
command: [/bin/podfit-{{ .component }}]
args:
  - --address=:{{ .metricsPort }}
  {{- range concat (.args | default list) ($values.extraArgs | default list) }}
  - {{ quote . }}
  {{- end }}
env:
  - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  {{- with $values.env }}{{ toYaml . | nindent 2 }}{{ end }}
ports:
  - {name: {{ .component }}, containerPort: {{ .metricsPort }}}
  {{- with .ports }}{{ toYaml . | nindent 2 }}{{ end }}
livenessProbe:
  httpGet: {path: /health-check, port: {{ .metricsPort }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- if not .sidecar }}
readinessProbe:
  httpGet: {path: /readyz, port: {{ .metricsPort }}}
  periodSeconds: 3
  timeoutSeconds: 3
{{- end }}
{{- if .ports }}
# Keeps serving until its callers have seen it leave the Service.
lifecycle:
  preStop: {sleep: {seconds: 5}}
{{- end }}
resources: {{- toYaml $values.resources | nindent 2 }}
securityContext: {{- include "podfit.securityContext" .root | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with concat (.volumeMounts | default list) ($values.volumeMounts | default list) }}
volumeMounts: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
A component's Deployment, and its PodDisruptionBudget if it has replicas to spare. Takes a dict: root, component,
containers (rendered by podfit.container), and optionally volumes and recreate.
*/}}
{{- define "podfit.deployment" -}}
{{- $values := get .root.Values .component -}}
{{- $self := list .root .component -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podfit.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- if .recreate }}
  strategy: {type: Recreate}
  {{- else if $values.hostNetwork }}
  # A new pod cannot start on a node while the old one holds its ports.
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- end }}
  selector:
    matchLabels: {{- include "podfit.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "podfit.labels" (list .root .component (dict "podfit.io/skip-webhook" "true") $values.podLabels) | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: podfit-{{ .component }}
      enableServiceLinks: false
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: {{- include "podfit.podSecurityContext" .root | nindent 8 }}
      {{- with .root.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- $byHost := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "podfit.selector" $self | fromYaml)) }}
        {{- range $values.topologySpreadConstraints | default (list $byHost) }}
        {{- list (hasKey . "labelSelector" | ternary . (merge (dict) . $ownPods)) | toYaml | nindent 8 }}
        {{- end }}
      {{- with pick $values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        {{- range .containers }}
        - {{ indent 10 . | trim }}
        {{- end }}
      {{- with concat (.volumes | default list) ($values.volumes | default list) }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podfit.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "podfit.selector" $self | nindent 6 }}
{{- end }}
{{- end }}

{{/* The recommender's container, in either layout. */}}
{{- define "podfit.recommender.container" -}}
{{- $args := append (include "podfit.election" . | fromYamlArray) "--data-dir=/data" }}
{{- with .Values.prometheusAddress }}{{ $args = append $args (print "--prometheus-address=" .) }}{{ end -}}
{{ include "podfit.container" (dict
  "root" . "component" "recommender" "metricsPort" 8942
  "args" $args
  "volumeMounts" (list (dict "name" "data" "mountPath" "/data"))
  "sidecar" (eq .Values.layout "sidecar")) }}
{{- end }}

{{/* The volume for the recommender's history. */}}
{{- define "podfit.recommender.volume" -}}
name: data
{{- if .Values.recommender.persistence.enabled }}
persistentVolumeClaim: {claimName: podfit-recommender}
{{- else }}
emptyDir: {}
{{- end }}
{{- end }}
