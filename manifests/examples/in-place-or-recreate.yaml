# Resizes running pods, and evicts one only if its node cannot resize it.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: gateway
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: gateway}
  updatePolicy:
    updateMode: InPlaceOrRecreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
        - name: nginx
          image: nginx:1.29
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
