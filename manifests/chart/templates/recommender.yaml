{{- if .Values.recommender.enabled }}
{{- $persistence := .Values.recommender.persistence }}
{{- $host := ternary "webhook" "recommender" (eq .Values.layout "sidecar") }}
{{- if not (get .Values $host).enabled }}
{{- fail "layout=sidecar runs the recommender in the webhook's pods: set webhook.enabled=true or layout=separate" }}
{{- end }}
{{- if eq .Values.layout "separate" }}
{{ include "podfit.deployment" (dict
  "root" . "component" "recommender" "recreate" $persistence.enabled
  "containers" (list (include "podfit.recommender.container" .))
  "volumes" (list (include "podfit.recommender.volume" . | fromYaml))) }}
{{- end }}
{{- if $persistence.enabled }}
{{- if gt (int (get .Values $host).replicas) 1 }}
{{- fail (printf "only one recommender can use the claim: set %s.replicas=1 or recommender.persistence.enabled=false" $host) }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "podfit.metadata" (list . "recommender") | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $persistence.size }}}}
  {{- with $persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
