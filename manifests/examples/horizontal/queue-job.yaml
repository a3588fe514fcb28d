# One Job for each waiting video, ten at a time. The namespace must be in the chart's hpa.jobNamespaces.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: transcode
spec:
  maxReplicaCount: 10
  # The queue stops counting a video once a Job has taken it.
  scalingStrategy: {strategy: accurate}
  # An edit lets running Jobs finish.
  rollout: {strategy: gradual}
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - {name: transcode, image: registry.example/transcode:1}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(queue_messages_waiting{queue="videos"})
        threshold: "1"
