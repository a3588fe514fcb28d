# Recommends, and changes nothing. Start here. Keep the quotes: YAML reads a bare Off as false.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: docs
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: docs}
  updatePolicy:
    updateMode: "Off"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: docs
spec:
  replicas: 1
  selector:
    matchLabels: {app: docs}
  template:
    metadata:
      labels: {app: docs}
    spec:
      containers:
        - name: nginx
          image: nginx:1.29
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
