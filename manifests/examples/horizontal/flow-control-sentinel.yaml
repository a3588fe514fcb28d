# Sentinel for Go: calls that a flow-control or circuit-breaking rule blocked.
# Rejections end once there are enough replicas, so scaling on them alone would swing. This scales on all the requests
# offered, at 100 a second for each replica, and counts a rejected one twice to get ahead of a surge.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: payments
spec:
  scaleTargetRef: {name: payments}
  minReplicaCount: 2
  maxReplicaCount: 40
  advanced:
    scalingModifiers: {formula: offered + rejected, target: "100"}
  triggers:
    - type: prometheus
      name: offered
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: |
          sum(rate(sentinel_go_handled_total{resource="pay"}[1m]))
        ignoreNullValues: "false"
    - type: prometheus
      name: rejected
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # These series may not exist before the first rejection.
        query: |
          sum(rate(sentinel_go_handled_total{resource="pay", result="block",
            block_type=~"BlockTypeFlowControl|BlockTypeCircuitBreaking"}[1m]))
          or vector(0)
