# Istio: rate limiting (429) and circuit breaking (UO, pool overflow), as the callers' sidecars count them.
# Rejections end once there are enough replicas, so scaling on them alone would swing. This scales on all the requests
# offered, at 100 a second for each replica, and counts a rejected one twice to get ahead of a surge.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: checkout
spec:
  scaleTargetRef: {name: checkout}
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
          sum(rate(istio_requests_total{reporter="source", destination_service_name="checkout"}[1m]))
        ignoreNullValues: "false"
    - type: prometheus
      name: rejected
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # These series may not exist before the first rejection.
        query: |
          sum(
            rate(istio_requests_total{reporter="source", destination_service_name="checkout", response_code="429"}[1m])
            or rate(istio_requests_total{reporter="source", destination_service_name="checkout", response_flags=~".*UO.*"}[1m])
          )
          or vector(0)
