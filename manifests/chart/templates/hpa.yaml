{{- /* YAML reads a bare `off` as false. */}}
{{- define "podfit.hpa.mode" }}{{ .Values.hpa.scaledObjectMode | default "off" }}{{ end }}

{{- if .Values.hpa.enabled }}
{{- $mode := include "podfit.hpa.mode" . }}
{{- /* These decide whether the APIService is installed, and one that nothing serves stalls namespace deletions. */}}
{{- if regexMatch "dry.run|scaled.object.mode" (join " " .Values.hpa.extraArgs) }}
{{- fail "set hpa.dryRun and hpa.scaledObjectMode as values, not in hpa.extraArgs" }}
{{- end }}
{{- $serves := and (eq $mode "hpa") (not .Values.hpa.dryRun) }}
{{- $args := concat (include "podfit.election" . | fromYamlArray)
  (list (print "--hpa-controller=" .Values.hpa.controller) (print "--scaled-object-mode=" $mode))
  (.Values.hpa.dryRun | ternary (list "--dry-run") list) }}
{{- with .Values.hpa.podIdentityNamespaces }}{{ $args = append $args (print "--pod-identity-namespaces=" (join "," .)) }}{{ end }}
{{- $ports := $serves | ternary (list (dict "name" "https" "containerPort" 6443)) list }}
{{- $container := include "podfit.container" (dict
  "root" . "component" "hpa" "metricsPort" 8945 "args" $args "ports" $ports) }}
{{ include "podfit.deployment" (dict "root" . "component" "hpa" "containers" (list $container)) }}
{{- if $serves }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podfit.metadata" (list . "hpa") | nindent 2 }}
spec:
  selector: {{- include "podfit.selector" (list . "hpa") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# The worker keeps its certificate authority here.
apiVersion: v1
kind: Secret
metadata:
  name: podfit-hpa-certs
  namespace: {{ .Release.Namespace }}
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
---
# A cluster has one of these, so Helm refuses to install it over another adapter's. The worker fills in caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.external.metrics.k8s.io
  labels: {{- include "podfit.labels" (list $ "hpa") | nindent 4 }}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: podfit-hpa, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- end }}
