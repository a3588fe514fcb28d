{{/* A map of defaults with a map of values over it, in which null removes a key. Takes (list $defaults $values). */}}
{{- define "podfit.override" -}}
{{- $result := first . }}
{{- range $key, $value := last . }}
{{- $result = kindIs "invalid" $value | ternary (omit $result $key) (set (deepCopy $result) $key $value) }}
{{- end }}
{{- toYaml $result }}
{{- end }}

{{/* Every pod's securityContext. OpenShift gives each namespace its own range of IDs, and refuses a pod with others. */}}
{{- define "podfit.podSecurityContext" -}}
{{- $defaults := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $ids := dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 }}
{{- $values := hasKey .Values "podSecurityContext" | ternary .Values.podSecurityContext $ids | default dict }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range $key, $id := $ids }}
{{- if eq (get $values $key | int) $id }}{{ $values = omit $values $key }}{{ end }}
{{- end }}
{{- end }}
{{- include "podfit.override" (list $defaults $values) }}
{{- end }}

{{/* Every container's securityContext. */}}
{{- define "podfit.securityContext" -}}
{{- $defaults := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- include "podfit.override" (list $defaults (.Values.securityContext | default dict)) }}
{{- end }}
