{{- if .Values.updater.enabled }}
{{ include "podfit.account" (list . "updater") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-updater
  labels: {{- include "podfit.labels" (list $ "updater") | nindent 4 }}
rules:
  {{- include "podfit.rules.workloads" . | nindent 2 }}
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers/status]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- include "podfit.rules.scheduling" . | nindent 2 }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" (list . "updater") | nindent 2 }}
rules:
  {{- include "podfit.rules.leases" (list "vpa-updater") | nindent 2 }}
  {{- include "podfit.rules.offer" . | nindent 2 }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vpa-admission-controller]
    verbs: [get, list, watch]
{{- end }}
