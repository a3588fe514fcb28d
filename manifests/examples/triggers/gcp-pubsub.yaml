# One worker for each 10 messages that have not been delivered.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: notifier
spec:
  # The namespace must be in the chart's hpa.podIdentityNamespaces.
  podIdentity: {provider: gcp}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: notifier
spec:
  scaleTargetRef: {name: notifier}
  maxReplicaCount: 20
  triggers:
    - type: gcp-pubsub
      authenticationRef: {name: notifier}
      metadata:
        subscriptionName: notifications
        value: "10"
