# Sizes pods as they are created, and leaves running ones alone.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: blog
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: blog}
  updatePolicy:
    updateMode: Initial
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
spec:
  replicas: 1
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
    spec:
      containers:
        - name: nginx
          image: nginx:1.29
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
