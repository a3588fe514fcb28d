{{- if .Values.recommender.enabled }}
{{ include "podfit.account" (list . "recommender") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-recommender
  labels: {{- include "podfit.labels" (list $ "recommender") | nindent 4 }}
rules:
  {{- include "podfit.rules.workloads" . | nindent 2 }}
  # `create` and `delete` are for the VPAs that the label podfit.io/auto-vpa asks for.
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers/status]
    verbs: [get, patch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalercheckpoints]
    verbs: [get, list, watch, create, patch, update, delete]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" (list . "recommender") | nindent 2 }}
rules:
  {{- include "podfit.rules.leases" (list "vpa-recommender-lease") | nindent 2 }}
{{- end }}
