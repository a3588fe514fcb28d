{{- /*
`helm upgrade --reuse-values` hands these templates the values of the release before, without the defaults of this one.
So every value that was added after 0.1.0 may be missing, and its template must supply the default.
*/ -}}

{{/* The labels of a component's objects. Takes (list $ "recommender"), and then any maps of further labels. */}}
{{- define "podfit.labels" -}}
{{- $labels := include "podfit.selector" . | fromYaml }}
{{- range concat (slice . 2) (list (first .).Values.commonLabels (dict "app.kubernetes.io/version" (first .).Chart.AppVersion)) }}
{{- $labels = merge $labels (. | default dict) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{- define "podfit.selector" -}}
app.kubernetes.io/name: podfit
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* The metadata of podfit-<component> in the release's namespace. Takes the same as podfit.labels. */}}
{{- define "podfit.metadata" -}}
name: podfit-{{ index . 1 }}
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
  {{- with (get $root.Values $component).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: podfit-{{ $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels: {{- include "podfit.labels" (list $root $component) | nindent 4 }}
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
[{{ if .Values.restore }}--restore, {{ end }}{{ if .Values.keepLimits }}--keep-limits, {{ end }}
{{- range $resource, $amount := .Values.largestNode }}--largest-node-{{ $resource }}={{ $amount }}, {{ end }}]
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

{{/* The ConfigMap in which the node autoscaler says which nodes it can add. */}}
{{- define "podfit.rules.offer" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [podfit-node-groups]
  verbs: [list, watch]
{{- end }}

{{/* The rules for knowing whether a pod may be evicted, and where its replacement would be placed. */}}
{{- define "podfit.rules.scheduling" -}}
- apiGroups: [""]
  resources: [limitranges, namespaces, nodes, resourcequotas]
  verbs: [list, watch]
# To know which nodes a pod's volumes can follow it to.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
{{- end }}
