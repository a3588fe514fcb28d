{{- if (.Values.nodes).enabled }}
{{ include "podfit.account" (list . "nodes") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-nodes
  labels: {{- include "podfit.labels" (list $ "nodes") | nindent 4 }}
rules:
  {{- include "podfit.rules.workloads" . | nindent 2 }}
  {{- include "podfit.rules.scheduling" . | nindent 2 }}
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To see whether Cluster Autoscaler is active.
  - apiGroups: ["", coordination.k8s.io]
    resources: [configmaps, leases]
    resourceNames: [cluster-autoscaler, cluster-autoscaler-status]
    verbs: [list, watch]
  {{- if and (ne (.Values.nodes.cloudProvider | default "") "externalgrpc") (not .Values.nodes.cloudConfigSecret) }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinepools, machines, machinesets]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" (list . "nodes") | nindent 2 }}
rules:
  {{- include "podfit.rules.leases" (list "cluster-autoscaler") | nindent 2 }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status, podfit-node-groups, podfit-nodes-state]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [list, watch]
{{- end }}
