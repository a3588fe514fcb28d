# One worker for each 100 messages that wait for a consumer.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: packer
spec:
  scaleTargetRef: {name: packer}
  maxReplicaCount: 20
  triggers:
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: nats.queues:8222
        account: $G
        stream: orders
        consumer: packer
        lagThreshold: "100"
