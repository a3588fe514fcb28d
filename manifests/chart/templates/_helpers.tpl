{{/* The labels of a component's objects. Takes (list $ "recommender"). */}}
{{- define "podfit.labels" -}}
{{ include "podfit.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "podfit.selector" -}}
app.kubernetes.io/name: podfit
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The metadata of podfit-<component> in the release's namespace. Takes (list $ "recommender"). */}}
{{- define "podfit.metadata" -}}
name: podfit-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "podfit.labels" . | nindent 2 }}
{{- end }}

{{/* A component's ServiceAccount, bound to its ClusterRole and its Role. Takes (list $ "recommender"). */}}
{{- define "podfit.account" -}}
{{- $root := first . }}
{{- $component := last . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: podfit-{{ $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: podfit-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: podfit-{{ $component }}, namespace: {{ $root.Release.Namespace }}}
  {{- if and (eq $component "recommender") (eq $root.Values.layout "sidecar") }}
  - {kind: ServiceAccount, name: podfit-webhook, namespace: {{ $root.Release.Namespace }}}
  {{- end }}
{{- end }}
{{- end }}

{{/* The rules for following pods up to the workloads that own them. */}}
{{- define "podfit.rules.workloads" -}}
- apiGroups: [""]
  resources: [pods, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [list, watch]
- apiGroups: ["*"]
  resources: ["*/scale"]
  verbs: [get]
{{- end }}

{{/* The flags for electing a leader, as a YAML list. */}}
{{- define "podfit.election" -}}
[--leader-elect, --leader-elect-resource-namespace={{ .Release.Namespace }}]
{{- end }}

{{/* The flags on which the webhook and the updater must agree, as a YAML list. */}}
{{- define "podfit.sizing" -}}
[{{ range $resource, $amount := .Values.largestNode }}--largest-node-{{ $resource }}={{ $amount }}, {{ end }}]
{{- end }}

{{/* The rules for holding the Leases in a list of names. RBAC cannot limit `create` by name. */}}
{{- define "podfit.rules.leases" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ join ", " . }}]
  verbs: [get, patch, update]
{{- end }}
