# One replica for every 100 waiting messages, and none once the queue has been empty for five minutes. If Prometheus
# keeps failing, at least six.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
spec:
  scaleTargetRef: {name: mailer}
  maxReplicaCount: 30
  fallback: {failureThreshold: 3, replicas: 6, behavior: currentReplicasIfHigher}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(queue_messages_waiting{queue="mail"})
        threshold: "100"
        # A series that has vanished is a failure, not an empty queue.
        ignoreNullValues: "false"
