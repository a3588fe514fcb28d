# One worker for each 5 messages.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: orders
spec:
  # The namespace must be in the chart's hpa.podIdentityNamespaces.
  podIdentity: {provider: azure-workload}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: orders
spec:
  scaleTargetRef: {name: orders}
  maxReplicaCount: 20
  triggers:
    - type: azure-servicebus
      authenticationRef: {name: orders}
      metadata:
        namespace: shop
        queueName: orders
        messageCount: "5"
