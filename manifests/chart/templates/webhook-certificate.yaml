{{- if and .Values.webhook.enabled .Values.webhook.certManager }}
# The certificate comes from a long-lived CA, so that renewing it does not change what the API server trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podfit.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podfit.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: podfit-ca
  duration: 87600h
  secretName: podfit-ca
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: podfit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podfit.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: podfit-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podfit.metadata" (list . "webhook") | nindent 2 }}
spec:
  dnsNames: [podfit-webhook.{{ .Release.Namespace }}.svc]
  secretName: podfit-webhook-tls
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: podfit-ca}
{{- end }}
