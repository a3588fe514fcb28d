# One consumer for each 50 messages of lag, and never more than the topic has partitions.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: invoicer
spec:
  # The namespace must be in the chart's hpa.secretNamespaces.
  secretTargetRef:
    - {parameter: username, name: invoicer, key: username}
    - {parameter: password, name: invoicer, key: password}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: invoicer
spec:
  scaleTargetRef: {name: invoicer}
  maxReplicaCount: 20
  triggers:
    - type: kafka
      authenticationRef: {name: invoicer}
      metadata:
        bootstrapServers: kafka.queues:9093
        consumerGroup: invoicer
        topic: invoices
        lagThreshold: "50"
        sasl: scram_sha512
        tls: enable
