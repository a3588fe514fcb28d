{{- if .Values.hpa.enabled }}
{{- $mode := include "podfit.hpa.mode" . }}
{{- $account := dict "kind" "ServiceAccount" "name" "podfit-hpa" "namespace" .Release.Namespace | toJson }}
{{ include "podfit.account" (list . "hpa") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-hpa
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get, update]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers/status]
    verbs: [patch]
  - apiGroups: [metrics.k8s.io, custom.metrics.k8s.io, external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if ne $mode "off" }}
  # `patch` is for the finalizer.
  - apiGroups: [keda.sh]
    resources: [scaledjobs, scaledobjects]
    verbs: [list, watch, patch]
  - apiGroups: [keda.sh]
    resources: [scaledjobs/status, scaledobjects/status]
    verbs: [patch]
  - apiGroups: [keda.sh]
    resources: [clustertriggerauthentications, triggerauthentications]
    verbs: [get]
  # In direct mode too, for the HPAs that KEDA or the other mode generated.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [delete]
  {{- end }}
  {{- if eq $mode "hpa" }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [create, update]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta1.external.metrics.k8s.io]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" (list . "hpa") | nindent 2 }}
rules:
  {{- include "podfit.rules.leases" (list "podfit-hpa") | nindent 2 }}
  {{- if eq $mode "hpa" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podfit-hpa-certs]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfit-hpa-front-proxy
  namespace: kube-system
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{{ $account }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-external-metrics-reader
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
rules:
  - apiGroups: [external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfit-external-metrics-reader
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-external-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: horizontal-pod-autoscaler, namespace: kube-system}
  {{- end }}
{{- /* Reading Secrets or creating Jobs is as good as being the namespace's administrator, so each is granted by name. */}}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "configmaps" "secrets") "verbs" (list "get") }}
{{- $jobs := dict "apiGroups" (list "batch") "resources" (list "jobs") "verbs" (list "list" "create" "delete") }}
{{- $accounts := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "verbs" (list "get") }}
{{- $grants := list (list "secrets" .Values.hpa.secretNamespaces $secrets) (list "jobs" .Values.hpa.jobNamespaces $jobs)
  (list "identity" (without (.Values.hpa.podIdentityNamespaces | default list) "*") $accounts) }}
{{- range .Values.hpa.boundServiceAccounts }}
{{- $token := dict "apiGroups" (list "") "resources" (list "serviceaccounts/token") "resourceNames" (list (base .)) "verbs" (list "create") }}
{{- $grants = append $grants (list (print "token-" (base .)) (list (dir .)) $token) }}
{{- end }}
{{- range $grant := $grants }}
{{- range $namespace := index $grant 1 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfit-hpa-{{ first $grant }}
  namespace: {{ quote $namespace }}
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
rules: [{{ last $grant | toJson }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfit-hpa-{{ first $grant }}
  namespace: {{ quote $namespace }}
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podfit-hpa-{{ first $grant }}}
subjects: [{{ $account }}]
{{- end }}
{{- end }}
{{- end }}
