# Adds replicas when the container `app` averages over 1Gi. This helps only if memory follows each replica's share of
# the load, as in a sharded cache.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: cache
spec:
  scaleTargetRef: {name: cache}
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: memory
      metricType: AverageValue
      metadata: {value: 1Gi, containerName: app}
