# Five replicas in office hours, and none at night or at the weekend.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: intranet
spec:
  scaleTargetRef: {name: intranet}
  triggers:
    - type: cron
      metadata:
        timezone: Europe/Berlin
        start: 0 8 * * 1-5
        end: 0 18 * * *
        desiredReplicas: "5"
