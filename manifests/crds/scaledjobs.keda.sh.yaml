# Generated from api/ by podfit-crdgen. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaledjobs.keda.sh
spec:
  group: keda.sh
  names:
    kind: ScaledJob
    plural: scaledjobs
    shortNames:
    - sj
    singular: scaledjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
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
        description: Starts Jobs for the work that triggers report.
        properties:
          spec:
            description: Starts Jobs for the work that triggers report.
            properties:
              envSourceContainerName:
                description: "The container whose environment an authentication reads. Default: the first."
                type: string
              failedJobsHistoryLimit:
                description: Failed Jobs to keep. Default 100.
                format: int32
                type: integer
              jobTargetRef:
                description: >-
                  The spec of each Job. It is passed on as written, so it may use any field that
                  the cluster knows.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              maxReplicaCount:
                description: The most unfinished Jobs. Default 100.
                format: int32
                type: integer
              minReplicaCount:
                description: Jobs that run even without work. Default 0.
                format: int32
                type: integer
              pollingInterval:
                description: Seconds between polls. Default 30.
                format: int32
                type: integer
              rollout:
                description: What an edit does to existing Jobs.
                properties:
                  propagationPolicy:
                    description: "`background` (the default) or `foreground`."
                    type: string
                  strategy:
                    description: "`immediate` (the default) deletes them; `gradual` lets them finish."
                    type: string
                type: object
              rolloutStrategy:
                description: The older spelling of rollout.strategy, which wins if set.
                type: string
              scalingStrategy:
                description: How work becomes a number of Jobs.
                properties:
                  customScalingQueueLengthDeduction:
                    description: "For `custom`: Jobs to subtract from those wanted."
                    format: int32
                    type: integer
                  customScalingRunningJobPercentage:
                    description: "For `custom`: the share of running Jobs to subtract, such as \"0.5\"."
                    type: string
                  multipleScalersCalculation:
                    description: "How several triggers combine: `max` (the default), `min`, `avg` or `sum`."
                    type: string
                  pendingPodConditions:
                    description: A Job is pending until one of its pods has all these conditions.
                    items:
                      type: string
                    type: array
                  strategy:
                    description: "`default`, `accurate`, `eager` or `custom`."
                    type: string
                type: object
              successfulJobsHistoryLimit:
                description: Completed Jobs to keep. Default 100.
                format: int32
                type: integer
              triggers:
                description: The sources of work.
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
            - jobTargetRef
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
        title: ScaledJob
        type: object
    served: true
    storage: true
    subresources:
      status: {}
