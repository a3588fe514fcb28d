# Generated from api/ by podfit-crdgen. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/kubernetes/pull/63797
  name: verticalpodautoscalers.autoscaling.k8s.io
spec:
  group: autoscaling.k8s.io
  names:
    kind: VerticalPodAutoscaler
    plural: verticalpodautoscalers
    shortNames:
    - vpa
    singular: verticalpodautoscaler
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.updatePolicy.updateMode
      name: Mode
      type: string
    - jsonPath: .status.recommendation.containerRecommendations[0].target.cpu
      name: CPU
      type: string
    - jsonPath: .status.recommendation.containerRecommendations[0].target.memory
      name: Mem
      type: string
    - jsonPath: .status.conditions[?(@.type=='RecommendationProvided')].status
      name: Provided
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.updatePolicy.minReplicas
      name: MinReplicas
      priority: 1
      type: integer
    - jsonPath: .spec.updatePolicy.evictAfterOOMSeconds
      name: OOMSeconds
      priority: 1
      type: integer
    name: v1
    schema:
      openAPIV3Schema:
        description: Sets the CPU and memory of a workload's pods from what they use.
        properties:
          spec:
            description: Which pods to size, and within which rules.
            properties:
              recommenders:
                description: The recommender that serves this object, if not the default one. At most one.
                items:
                  properties:
                    name:
                      description: Its --recommender-name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              resourcePolicy:
                description: Bounds on the recommendation, by container.
                properties:
                  containerPolicies:
                    description: A container follows the policy with its name, or else the one named "*".
                    items:
                      properties:
                        containerName:
                          description: A container's name, or "*" for all that have no policy of their own.
                          type: string
                        controlledResources:
                          description: The resources to size. The default is cpu and memory.
                          items:
                            type: string
                          type: array
                        controlledValues:
                          description: >-
                            RequestsAndLimits, the default, keeps each limit in proportion to its request.
                            RequestsOnly leaves limits alone.
                          enum:
                          - RequestsAndLimits
                          - RequestsOnly
                          type: string
                        maxAllowed:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: The most to recommend.
                          type: object
                        memoryAggregationIntervalCount:
                          description: The number of such windows that memory history lasts.
                          format: int64
                          minimum: 1.0
                          type: integer
                        memoryAggregationIntervalSeconds:
                          description: The length of the window from which one memory peak is taken.
                          format: int32
                          minimum: 1.0
                          type: integer
                        minAllowed:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: The least to recommend.
                          type: object
                        mode:
                          description: Off leaves the container alone. The default is Auto.
                          enum:
                          - Auto
                          - "Off"
                          type: string
                        oomBumpUpRatio:
                          description: The factor by which an OOM kill raises memory. At least 1.
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        oomMinBumpUp:
                          description: The least by which an OOM kill raises memory.
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        startupBoost:
                          description: Replaces the boost that the whole object has.
                          properties:
                            cpu:
                              description: How much more CPU, and for how long.
                              properties:
                                durationSeconds:
                                  description: How long the boost lasts once the pod is Ready. The default is 0.
                                  format: int32
                                  type: integer
                                factor:
                                  description: What to multiply the request by. At least 1.
                                  format: int32
                                  type: integer
                                quantity:
                                  description: What to add to the request.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                type:
                                  description: Whether the request is multiplied by factor or raised by quantity.
                                  enum:
                                  - Factor
                                  - Quantity
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: set factor if, and only if, type is Factor
                                rule: (self.type == 'Factor') == has(self.factor)
                              - message: set quantity if, and only if, type is Quantity
                                rule: (self.type == 'Quantity') == has(self.quantity)
                          type: object
                      type: object
                    type: array
                type: object
              startupBoost:
                description: Extra CPU while a pod starts.
                properties:
                  cpu:
                    description: How much more CPU, and for how long.
                    properties:
                      durationSeconds:
                        description: How long the boost lasts once the pod is Ready. The default is 0.
                        format: int32
                        type: integer
                      factor:
                        description: What to multiply the request by. At least 1.
                        format: int32
                        type: integer
                      quantity:
                        description: What to add to the request.
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type:
                        description: Whether the request is multiplied by factor or raised by quantity.
                        enum:
                        - Factor
                        - Quantity
                        type: string
                    required:
                    - type
                    type: object
                    x-kubernetes-validations:
                    - message: set factor if, and only if, type is Factor
                      rule: (self.type == 'Factor') == has(self.factor)
                    - message: set quantity if, and only if, type is Quantity
                      rule: (self.type == 'Quantity') == has(self.quantity)
                type: object
              targetRef:
                description: "The workload whose pods are sized: a built-in controller, anything with a /scale subresource, or one Pod."
                properties:
                  apiVersion:
                    description: The group and version, such as apps/v1. Needed for custom kinds.
                    type: string
                  kind:
                    description: The kind, such as Deployment.
                    type: string
                  name:
                    description: The name, in this object's namespace.
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-map-type: atomic
              updatePolicy:
                description: When pods get the recommendation.
                properties:
                  evictAfterOOMSeconds:
                    description: >-
                      An OOM kill within this many seconds of a container's start makes an update due
                      at once.
                    format: int32
                    minimum: 1.0
                    type: integer
                  evictionRequirements:
                    description: A running pod is changed only if one of its containers meets all of these.
                    items:
                      properties:
                        changeRequirement:
                          description: The direction in which the target must differ from the request.
                          enum:
                          - TargetHigherThanRequests
                          - TargetLowerThanRequests
                          type: string
                        resources:
                          description: >-
                            The resources to compare, cpu and memory. One that meets the requirement is
                            enough.
                          items:
                            type: string
                          type: array
                      required:
                      - changeRequirement
                      - resources
                      type: object
                    type: array
                  minReplicas:
                    description: The fewest replicas at which a pod may be disrupted. Overrides --min-replicas.
                    format: int32
                    type: integer
                  updateMode:
                    description: |-
                      Off only recommends. Initial sizes new pods. Recreate, the default, also evicts running ones.
                      InPlaceOrRecreate resizes them in place and evicts if that fails. InPlace never evicts. Auto is Recreate.
                    enum:
                    - "Off"
                    - Initial
                    - Recreate
                    - InPlaceOrRecreate
                    - InPlace
                    - Auto
                    type: string
                type: object
            required:
            - targetRef
            type: object
          status:
            description: The recommendation, and how things stand.
            properties:
              conditions:
                description: >-
                  Whether there is a recommendation, and what limits it or keeps it from being
                  applied.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause in full.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it concerns.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that the recommendation follows.
                format: int64
                minimum: 0.0
                type: integer
              recommendation:
                description: The latest recommendation.
                properties:
                  containerRecommendations:
                    description: One entry for each container that is sized, by name.
                    items:
                      properties:
                        containerName:
                          description: The container's name.
                          type: string
                        lowerBound:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: A running container that requests less is due for an update.
                          type: object
                        target:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: What the container should request.
                          type: object
                        uncappedTarget:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: The target before minAllowed and maxAllowed.
                          type: object
                        upperBound:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: A running container that requests more is due for an update.
                          type: object
                      required:
                      - target
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: VerticalPodAutoscaler
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1beta2
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
