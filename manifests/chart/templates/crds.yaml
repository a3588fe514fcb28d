{{- /*
Templates rather than the chart's crds/ folder, so that upgrades reach the CRDs that this release installed, and
KEDA's come only with the HPA worker.
*/}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $needed := or (eq $crd.spec.group "autoscaling.k8s.io") (and $.Values.hpa.enabled (ne (include "podfit.hpa.mode" $) "off")) }}
{{- $existing := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing }}
{{- if and $needed (or (not $existing) (eq $owner $.Release.Name)) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
