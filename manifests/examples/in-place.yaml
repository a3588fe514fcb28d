# Resizes running pods and never evicts: for a cache that would lose its contents. The policy bounds its size.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: cache
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: cache}
  updatePolicy:
    updateMode: InPlace
  resourcePolicy:
    containerPolicies:
      - containerName: redis
        minAllowed: {cpu: 50m, memory: 128Mi}
        maxAllowed: {cpu: "1", memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 1
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
        - name: redis
          image: redis:8
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
