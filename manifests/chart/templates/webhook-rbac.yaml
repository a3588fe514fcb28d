{{- if .Values.webhook.enabled }}
{{ include "podfit.account" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-webhook
  labels: {{- include "podfit.labels" (list $ "webhook") | nindent 4 }}
rules:
  {{- include "podfit.rules.workloads" . | nindent 2 }}
  # `create` is for the dry run with which the webhook checks that the API server reaches it.
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  # A server-side apply carries the name, so here `create` too is limited to the one object.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [vpa-webhook-config]
    verbs: [get, create, patch, delete]
  # The webhook makes this role the owner of its registration, so that the two are deleted together. OpenShift lets an
  # account set an object's owner only if it may also delete the object.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [podfit-webhook]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" (list . "webhook") | nindent 2 }}
rules:
  {{- include "podfit.rules.leases" (list "vpa-admission-controller") | nindent 2 }}
  {{- include "podfit.rules.offer" . | nindent 2 }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podfit-webhook-certs]
    verbs: [get, update]
---
# The webhook fills this. With the right to create Secrets, it could get a token for any account in the namespace.
apiVersion: v1
kind: Secret
metadata:
  name: podfit-webhook-certs
  namespace: {{ .Release.Namespace }}
  labels: {{- include "podfit.labels" (list $ "webhook") | nindent 4 }}
{{- end }}
