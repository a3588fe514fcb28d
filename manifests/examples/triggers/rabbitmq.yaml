# One worker for each 20 messages. With an http:// host, the messages that workers hold are counted too.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: renderer
spec:
  # The namespace must be in the chart's hpa.secretNamespaces.
  secretTargetRef:
    - {parameter: host, name: renderer, key: host}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: renderer
spec:
  scaleTargetRef: {name: renderer}
  maxReplicaCount: 20
  triggers:
    - type: rabbitmq
      authenticationRef: {name: renderer}
      metadata:
        queueName: render
        mode: QueueLength
        value: "20"
