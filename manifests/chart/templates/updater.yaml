{{- if .Values.updater.enabled }}
{{- $container := include "podfit.container" (dict
  "root" . "component" "updater" "metricsPort" 8943 "args" (include "podfit.election" . | fromYamlArray)) }}
{{ include "podfit.deployment" (dict "root" . "component" "updater" "containers" (list $container)) }}
{{- end }}
