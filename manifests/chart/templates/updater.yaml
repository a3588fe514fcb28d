{{- if .Values.updater.enabled }}
{{- $args := concat (include "podfit.election" . | fromYamlArray) (include "podfit.sizing" . | fromYamlArray) }}
{{- $container := include "podfit.container" (dict "root" . "component" "updater" "metricsPort" 8943 "args" $args) }}
{{ include "podfit.deployment" (dict "root" . "component" "updater" "containers" (list $container)) }}
{{- end }}
