# Envoy: requests that a gateway's rate limit or circuit breaker turned away from the cluster `search`.
# Rejections end once there are enough replicas, so scaling on them alone would swing. This scales on all the requests
# offered, at 100 a second for each replica, and counts a rejected one twice to get ahead of a surge.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: search
spec:
  scaleTargetRef: {name: search}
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
          sum(rate(envoy_http_downstream_rq_total{envoy_http_conn_manager_prefix="search"}[1m]))
        ignoreNullValues: "false"
    - type: prometheus
      name: rejected
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # These series may not exist before the first rejection.
        query: |
          (sum(rate(envoy_cluster_ratelimit_over_limit{envoy_cluster_name="search"}[1m])) or vector(0))
          + (sum(rate(envoy_cluster_upstream_rq_pending_overflow{envoy_cluster_name="search"}[1m])) or vector(0))
