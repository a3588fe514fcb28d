apiVersion: v2
name: podfit
description: Sets the size and the number of Kubernetes pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
