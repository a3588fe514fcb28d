# Generated from api/ by podfit-crdgen. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaledobjects.keda.sh
spec:
  group: keda.sh
  names:
    kind: ScaledObject
    plural: scaledobjects
    shortNames:
    - so
    singular: scaledobject
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.scaleTargetRef.name
      name: Target
      type: string
    - jsonPath: .spec.minReplicaCount
      name: Min
      type: integer
    - jsonPath: .spec.maxReplicaCount
      name: Max
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Active")].status
      name: Active
      type: string
    - jsonPath: .status.conditions[?(@.type=="Fallback")].status
      name: Fallback
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      type: string
    - jsonPath: .status.triggersTypes
      name: Triggers
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Scales a workload on triggers, to and from zero.
        properties:
          spec:
            description: Scales a workload on triggers, to and from zero.
            properties:
              advanced:
                description: Less common settings.
                properties:
                  horizontalPodAutoscalerConfig:
                    description: Settings of the generated HorizontalPodAutoscaler.
                    properties:
                      behavior:
                        description: Its stabilisation windows and rate limits.
                        properties:
                          scaleDown:
                            properties:
                              policies:
                                items:
                                  properties:
                                    periodSeconds:
                                      maximum: 1800.0
                                      minimum: 1.0
                                      type: integer
                                    type:
                                      enum:
                                      - Pods
                                      - Percent
                                      type: string
                                    value:
                                      format: int32
                                      minimum: 1.0
                                      type: integer
                                  required:
                                  - periodSeconds
                                  - type
                                  - value
                                  type: object
                                type: array
                              selectPolicy:
                                enum:
                                - Max
                                - Min
                                - Disabled
                                type: string
                              stabilizationWindowSeconds:
                                maximum: 3600.0
                                minimum: 0.0
                                type: integer
                              tolerance:
                                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                x-kubernetes-int-or-string: true
                            type: object
                          scaleUp:
                            properties:
                              policies:
                                items:
                                  properties:
                                    periodSeconds:
                                      maximum: 1800.0
                                      minimum: 1.0
                                      type: integer
                                    type:
                                      enum:
                                      - Pods
                                      - Percent
                                      type: string
                                    value:
                                      format: int32
                                      minimum: 1.0
                                      type: integer
                                  required:
                                  - periodSeconds
                                  - type
                                  - value
                                  type: object
                                type: array
                              selectPolicy:
                                enum:
                                - Max
                                - Min
                                - Disabled
                                type: string
                              stabilizationWindowSeconds:
                                maximum: 3600.0
                                minimum: 0.0
                                type: integer
                              tolerance:
                                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      name:
                        description: Default `keda-hpa-<name>`.
                        type: string
                    type: object
                  restoreToOriginalReplicaCount:
                    description: >-
                      Whether deleting the object puts the workload back to the replicas that it
                      first had.
                    type: boolean
                  scalingModifiers:
                    description: Combines the triggers into one metric.
                    properties:
                      activationTarget:
                        description: The result above which the object is active. Default 0.
                        type: string
                      formula:
                        description: An expression over the triggers' names.
                        type: string
                      metricType:
                        description: "`AverageValue` (the default) or `Value`."
                        type: string
                      target:
                        description: The target for its result.
                        type: string
                    type: object
                type: object
              cooldownPeriod:
                description: Seconds without an active trigger before the workload goes to zero. Default 300.
                format: int32
                type: integer
              fallback:
                description: What a trigger asks for once it keeps failing.
                properties:
                  behavior:
                    description: How the fallback count relates to the current one.
                    enum:
                    - static
                    - currentReplicas
                    - currentReplicasIfHigher
                    - currentReplicasIfLower
                    - scalingModifiers
                    type: string
                  failureThreshold:
                    description: How many failures in a row are allowed before the fallback applies.
                    format: int32
                    type: integer
                  replicas:
                    description: The replicas to ask for.
                    format: int32
                    type: integer
                required:
                - failureThreshold
                - replicas
                type: object
              idleReplicaCount:
                description: The replicas while no trigger is active, below minReplicaCount.
                format: int32
                type: integer
              initialCooldownPeriod:
                description: >-
                  Seconds after its creation before an object that was never active goes to zero.
                  Default 0.
                format: int32
                type: integer
              maxReplicaCount:
                description: The most replicas. Default 100.
                format: int32
                type: integer
              minReplicaCount:
                description: The fewest replicas. Default 0.
                format: int32
                type: integer
              pollingInterval:
                description: Seconds between checks of whether a trigger is active. Default 30.
                format: int32
                type: integer
              scaleTargetRef:
                description: The workload.
                properties:
                  apiVersion:
                    description: Default `apps/v1`.
                    type: string
                  envSourceContainerName:
                    description: "The container whose environment an authentication reads. Default: the first."
                    type: string
                  kind:
                    description: Default `Deployment`.
                    type: string
                  name:
                    description: The name of the workload.
                    type: string
                required:
                - name
                type: object
              triggers:
                description: The sources of load.
                items:
                  description: A source of load.
                  properties:
                    authenticationRef:
                      description: Where its credentials come from.
                      properties:
                        kind:
                          description: "`TriggerAuthentication` (the default) or `ClusterTriggerAuthentication`."
                          type: string
                        name:
                          description: The object's name.
                          type: string
                      required:
                      - name
                      type: object
                    metadata:
                      additionalProperties:
                        type: string
                      description: The settings of that kind.
                      type: object
                    metricType:
                      description: "`AverageValue` (the default), `Value`, or for cpu and memory `Utilization`."
                      type: string
                    name:
                      description: The name by which a formula refers to it.
                      type: string
                    type:
                      description: The kind of source, such as `prometheus`.
                      type: string
                    useCachedMetrics:
                      description: Whether the replica engine gets the last poll's value instead of a fresh one.
                      type: boolean
                  required:
                  - metadata
                  - type
                  type: object
                type: array
            required:
            - scaleTargetRef
            - triggers
            type: object
          status:
            description: >-
              The status of a ScaledObject or ScaledJob. A ScaledJob has no target and no
              HPA, and leaves those fields out.
            properties:
              authenticationsTypes:
                description: The names of the triggers' authentications, separated by commas.
                type: string
              compositeScalerName:
                description: The metric that a formula provides.
                type: string
              conditions:
                description: "`Ready`, `Active`, `Paused`, `Fallback` and `HPAActive`."
                items:
                  description: One aspect of an object's state. As in KEDA, it has no timestamp.
                  properties:
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, for programs.
                      type: string
                    status:
                      description: "`True`, `False` or `Unknown`."
                      type: string
                    type:
                      description: The aspect.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              externalMetricNames:
                description: The metrics that the triggers provide.
                items:
                  type: string
                type: array
              health:
                additionalProperties:
                  description: How reading a metric has gone.
                  properties:
                    numberOfFailures:
                      description: Failed reads since the last good one.
                      format: int32
                      type: integer
                    status:
                      description: "`Happy` or `Failing`."
                      type: string
                  type: object
                description: Each metric's failures, if there is a fallback.
                type: object
              hpaName:
                description: The generated HorizontalPodAutoscaler.
                type: string
              lastActiveTime:
                description: When a trigger was last active. While one is, this lags by up to a minute.
                format: date-time
                type: string
              originalReplicaCount:
                description: The target's replicas when it was first seen.
                format: int32
                type: integer
              pausedReplicaCount:
                description: The count that `autoscaling.keda.sh/paused-replicas` holds the target at.
                format: int32
                type: integer
              resourceMetricNames:
                description: The resources of the cpu and memory triggers.
                items:
                  type: string
                type: array
              scaleTargetKind:
                description: The target's API version and kind, as in `apps/v1.Deployment`.
                type: string
              triggersActivity:
                additionalProperties:
                  description: Whether a metric is above its activation threshold.
                  properties:
                    isActive:
                      description: Its state at the last poll.
                      type: boolean
                  type: object
                description: Whether each metric was active at the last poll.
                type: object
              triggersTypes:
                description: The triggers' types, separated by commas.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: ScaledObject
        type: object
    served: true
    storage: true
    subresources:
      status: {}
