# One proxy for each 4 pods of the back end.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: proxy
spec:
  scaleTargetRef: {name: proxy}
  maxReplicaCount: 20
  triggers:
    - type: kubernetes-workload
      metadata:
        podSelector: app=backend
        value: "4"
