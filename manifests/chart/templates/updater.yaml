{{- if .Values.updater.enabled }}
{{- $args := concat (include "podfit.election" . | fromYamlArray) (include "podfit.sizing" . | fromYamlArray) }}
{{- $period := .Values.updater.trialPeriod }}
{{- if and (not (kindIs "invalid" $period)) (ne (toString $period) "") }}
{{- $args = append $args (print "--trial-period=" $period) }}
{{- end }}
{{- with .Values.prometheusAddress }}{{ $args = append $args (print "--prometheus-address=" .) }}{{ end }}
{{- $container := include "podfit.container" (dict "root" . "component" "updater" "metricsPort" 8943 "args" $args) }}
{{ include "podfit.deployment" (dict "root" . "component" "updater" "containers" (list $container)) }}
{{- end }}
