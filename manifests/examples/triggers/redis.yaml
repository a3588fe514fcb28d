# One worker for each 10 items in a list.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: thumbnailer
spec:
  # The namespace must be in the chart's hpa.secretNamespaces.
  secretTargetRef:
    - {parameter: password, name: thumbnailer, key: password}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: thumbnailer
spec:
  scaleTargetRef: {name: thumbnailer}
  maxReplicaCount: 20
  triggers:
    - type: redis
      authenticationRef: {name: thumbnailer}
      metadata:
        address: redis.queues:6379
        listName: thumbs
        listLength: "10"
