{{- if .Values.webhook.enabled }}
{{- $port := .Values.webhook.port | default 8000 | int }}
{{- $metricsPort := .Values.webhook.metricsPort | default 8944 | int }}
{{- $args := concat (list (print "--port=" $port) "--webhook-service=podfit-webhook" "--registration-owner=podfit-webhook") (include "podfit.sizing" . | fromYamlArray) }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- if .Values.webhook.certManager }}
{{- $args = concat $args (list "--client-ca-file=/tls/ca.crt" "--tls-cert-file=/tls/tls.crt" "--tls-private-key=/tls/tls.key") }}
{{- $volumes = list (dict "name" "tls" "secret" (dict "secretName" "podfit-webhook-tls")) }}
{{- $mounts = list (dict "name" "tls" "mountPath" "/tls" "readOnly" true) }}
{{- end }}
{{- $containers := list (include "podfit.container" (dict
  "root" . "component" "webhook" "metricsPort" $metricsPort "args" $args "volumeMounts" $mounts
  "ports" (list (dict "name" "https" "containerPort" $port)))) }}
{{- $sidecar := and .Values.recommender.enabled (eq .Values.layout "sidecar") }}
{{- if $sidecar }}
{{- $containers = append $containers (include "podfit.recommender.container" .) }}
{{- $volumes = concat $volumes (list (include "podfit.recommender.volume" . | fromYaml)) (.Values.recommender.volumes | default list) }}
{{- end }}
{{ include "podfit.deployment" (dict
  "root" . "component" "webhook" "containers" $containers "volumes" $volumes
  "recreate" (and $sidecar .Values.recommender.persistence.enabled)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podfit.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector: {{- include "podfit.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# The webhook writes its own registration. This entry has it deleted on uninstall, once nothing can write it again.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: vpa-webhook-config
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
