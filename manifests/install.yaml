# Generated from the chart by `make generate`. The CRDs are in crds/, so that deleting this file's objects keeps yours.
apiVersion: v1
kind: Namespace
metadata:
  name: podfit
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: podfit
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podfit-recommender
  namespace: podfit
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podfit-updater
  namespace: podfit
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
---
# The webhook fills this. With the right to create Secrets, it could get a token for any account in the namespace.
apiVersion: v1
kind: Secret
metadata:
  name: podfit-webhook-certs
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-recommender
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  # `create` and `delete` are for the VPAs that the label podfit.io/auto-vpa asks for.
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers/status]
    verbs: [get, patch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalercheckpoints]
    verbs: [get, list, watch, create, patch, update, delete]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-updater
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers/status]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, resourcequotas]
    verbs: [list, watch]
  # To know which nodes a pod's volumes can follow it to.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-webhook
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  # `create` is for the dry run with which the webhook checks that the API server reaches it.
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  # A server-side apply carries the name, so here `create` too is limited to the one object.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [vpa-webhook-config]
    verbs: [get, create, patch, delete]
  # The webhook makes this role the owner of its registration, so that the two are deleted together. OpenShift lets an
  # account set an object's owner only if it may also delete the object.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [podfit-webhook]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfit-recommender
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-recommender}
subjects:
  - {kind: ServiceAccount, name: podfit-recommender, namespace: podfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfit-updater
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-updater}
subjects:
  - {kind: ServiceAccount, name: podfit-updater, namespace: podfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfit-webhook
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-webhook}
subjects:
  - {kind: ServiceAccount, name: podfit-webhook, namespace: podfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfit-recommender
  namespace: podfit
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vpa-recommender-lease]
    verbs: [get, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfit-updater
  namespace: podfit
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vpa-updater]
    verbs: [get, patch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podfit-node-groups]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vpa-admission-controller]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vpa-admission-controller]
    verbs: [get, patch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podfit-node-groups]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podfit-webhook-certs]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfit-recommender
  namespace: podfit
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podfit-recommender}
subjects:
  - {kind: ServiceAccount, name: podfit-recommender, namespace: podfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfit-updater
  namespace: podfit
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podfit-updater}
subjects:
  - {kind: ServiceAccount, name: podfit-updater, namespace: podfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podfit-webhook}
subjects:
  - {kind: ServiceAccount, name: podfit-webhook, namespace: podfit}
---
apiVersion: v1
kind: Service
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: podfit
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podfit-recommender
  namespace: podfit
  labels:
    app.kubernetes.io/component: recommender
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels:
      app.kubernetes.io/name: podfit
      app.kubernetes.io/component: recommender
  template:
    metadata:
      labels:
        app.kubernetes.io/component: recommender
        app.kubernetes.io/name: podfit
        app.kubernetes.io/version: 0.1.0
        podfit.io/skip-webhook: "true"
    spec:
      serviceAccountName: podfit-recommender
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: recommender
              app.kubernetes.io/name: podfit
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: recommender
          image: "podfit:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/bin/podfit-recommender]
          args:
            - --address=:8942
            - "--leader-elect"
            - "--leader-elect-resource-namespace=podfit"
            - "--data-dir=/data"
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: recommender, containerPort: 8942}
          livenessProbe:
            httpGet: {path: /health-check, port: 8942}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8942}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - mountPath: /data
              name: data
      volumes:
        - emptyDir: {}
          name: data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podfit-updater
  namespace: podfit
  labels:
    app.kubernetes.io/component: updater
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels:
      app.kubernetes.io/name: podfit
      app.kubernetes.io/component: updater
  template:
    metadata:
      labels:
        app.kubernetes.io/component: updater
        app.kubernetes.io/name: podfit
        app.kubernetes.io/version: 0.1.0
        podfit.io/skip-webhook: "true"
    spec:
      serviceAccountName: podfit-updater
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: updater
              app.kubernetes.io/name: podfit
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: updater
          image: "podfit:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/bin/podfit-updater]
          args:
            - --address=:8943
            - "--leader-elect"
            - "--leader-elect-resource-namespace=podfit"
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: updater, containerPort: 8943}
          livenessProbe:
            httpGet: {path: /health-check, port: 8943}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8943}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podfit-webhook
  namespace: podfit
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: podfit
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels:
      app.kubernetes.io/name: podfit
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/name: podfit
        app.kubernetes.io/version: 0.1.0
        podfit.io/skip-webhook: "true"
    spec:
      serviceAccountName: podfit-webhook
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: podfit
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: webhook
          image: "podfit:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/bin/podfit-webhook]
          args:
            - --address=:8944
            - "--port=8000"
            - "--webhook-service=podfit-webhook"
            - "--registration-owner=podfit-webhook"
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: webhook, containerPort: 8944}
            - containerPort: 8000
              name: https
          livenessProbe:
            httpGet: {path: /health-check, port: 8944}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8944}
            periodSeconds: 3
            timeoutSeconds: 3
          # Keeps serving until its callers have seen it leave the Service.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
---
# The webhook writes its own registration. This entry has it deleted on uninstall, once nothing can write it again.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: vpa-webhook-config
  annotations:
