# One worker for each 2 messages that are visible or in flight.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: encoder
spec:
  # The namespace must be in the chart's hpa.podIdentityNamespaces.
  podIdentity: {provider: aws}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: encoder
spec:
  scaleTargetRef: {name: encoder}
  maxReplicaCount: 20
  triggers:
    - type: aws-sqs-queue
      authenticationRef: {name: encoder}
      metadata:
        queueURL: https://sqs.eu-west-1.amazonaws.com/111122223333/encode
        awsRegion: eu-west-1
        queueLength: "2"
