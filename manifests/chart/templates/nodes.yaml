{{- if (.Values.nodes).enabled }}
{{- /* After `helm upgrade --reuse-values` from a release without this component, its defaults are missing. */}}
{{- $defaults := dict "replicas" 1 "cloudProvider" "clusterapi" "resources" (dict "requests" (dict "cpu" "20m" "memory" "128Mi")) }}
{{- $_ := set .Values "nodes" (mergeOverwrite $defaults .Values.nodes) }}
{{- $args := concat (include "podfit.election" . | fromYamlArray) (include "podfit.sizing" . | fromYamlArray)
  (list (print "--cloud-provider=" .Values.nodes.cloudProvider) (print "--namespace=" .Release.Namespace))
  (.Values.nodes.dryRun | default false | ternary (list "--dry-run") list) }}
{{- range .Values.nodes.autoDiscovery }}{{ $args = append $args (print "--node-group-auto-discovery=" .) }}{{ end }}
{{- $mounts := list }}
{{- $volumes := list }}
{{- with .Values.nodes.cloudConfigSecret }}
{{- $args = append $args "--cloud-config=/cloud-config/value" }}
{{- $mounts = list (dict "name" "cloud-config" "mountPath" "/cloud-config" "readOnly" true) }}
{{- $volumes = list (dict "name" "cloud-config" "secret" (dict "secretName" .)) }}
{{- end }}
{{- $container := include "podfit.container" (dict
  "root" . "component" "nodes" "metricsPort" 8085 "args" $args "volumeMounts" $mounts) }}
{{ include "podfit.deployment" (dict "root" . "component" "nodes" "containers" (list $container) "volumes" $volumes) }}
{{- end }}
