# One worker for each 5 tasks that wait.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
spec:
  scaleTargetRef: {name: mailer}
  maxReplicaCount: 20
  triggers:
    - type: temporal
      metadata:
        endpoint: temporal-frontend.temporal:7233
        namespace: default
        taskQueue: mail
        targetQueueSize: "5"
