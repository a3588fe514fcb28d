# One worker for each 16 open tasks. The trigger `mysql` works in the same way.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: tasks
spec:
  # The namespace must be in the chart's hpa.secretNamespaces.
  secretTargetRef:
    - {parameter: connection, name: tasks, key: connection}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tasks
spec:
  scaleTargetRef: {name: tasks}
  maxReplicaCount: 20
  triggers:
    - type: postgresql
      authenticationRef: {name: tasks}
      metadata:
        query: SELECT count(*) FROM tasks WHERE done IS NULL
        targetQueryValue: "16"
