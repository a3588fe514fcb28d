{{- $monitoring := .Values.monitoring }}
{{- $components := list }}
{{- range list "recommender" "updater" "webhook" "hpa" "nodes" }}
{{- if (get $.Values . | default dict).enabled }}{{ $components = append $components . }}{{ end }}
{{- end }}

{{- if $monitoring.serviceMonitor }}
# Each component's metrics port bears its name, so one Service finds them all in either layout.
apiVersion: v1
kind: Service
metadata:
  {{- include "podfit.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: podfit}
  ports:
    {{- range $index, $component := $components }}
    - {name: {{ $component }}, port: {{ add1 $index }}, targetPort: {{ $component }}}
    {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "podfit.metadata" (list . "metrics" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podfit.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    {{- range $components }}
    - port: {{ . }}
      # Keeps the `container` label that podfit gives a recommendation.
      honorLabels: true
      relabelings: [{targetLabel: job, replacement: podfit-{{ . }}}]
    {{- end }}
{{- end }}

{{- if $monitoring.alerts }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podfit.metadata" (list . "alerts" $monitoring.labels) | nindent 2 }}
spec:
  groups:
    {{- range $rules.groups }}
    {{- if has (trimPrefix "podfit-" .name) $components }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podfit.metadata" (list . "dashboard" $monitoring.labels (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  podfit.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
