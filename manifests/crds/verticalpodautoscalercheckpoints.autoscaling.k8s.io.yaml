# Generated from api/ by podfit-crdgen. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/kubernetes/pull/63797
  name: verticalpodautoscalercheckpoints.autoscaling.k8s.io
spec:
  group: autoscaling.k8s.io
  names:
    kind: VerticalPodAutoscalerCheckpoint
    plural: verticalpodautoscalercheckpoints
    shortNames:
    - vpacheckpoint
    singular: verticalpodautoscalercheckpoint
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: One container's usage history, from which a recommender can resume.
        properties:
          spec:
            description: The container whose usage history this is.
            properties:
              containerName:
                description: The container's name.
                type: string
              vpaObjectName:
                description: The VerticalPodAutoscaler's name.
                type: string
            type: object
          status:
            description: The history.
            properties:
              cpuHistogram:
                description: CPU samples, in cores.
                properties:
                  bucketWeights:
                    description: Weights by bucket index, scaled so that the largest is 10000.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  referenceTimestamp:
                    description: The moment at which a sample's weight is unscaled.
                    format: date-time
                    type: string
                  totalWeight:
                    description: The sum of the weights before that scaling.
                    format: double
                    type: number
                type: object
              firstSampleStart:
                description: When the oldest CPU sample was taken.
                format: date-time
                type: string
              lastSampleStart:
                description: When the newest CPU sample was taken.
                format: date-time
                type: string
              lastUpdateTime:
                description: When this was written.
                format: date-time
                type: string
              memoryHistogram:
                description: Memory peaks, in bytes.
                properties:
                  bucketWeights:
                    description: Weights by bucket index, scaled so that the largest is 10000.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  referenceTimestamp:
                    description: The moment at which a sample's weight is unscaled.
                    format: date-time
                    type: string
                  totalWeight:
                    description: The sum of the weights before that scaling.
                    format: double
                    type: number
                type: object
              totalSamplesCount:
                description: The number of CPU samples.
                format: int64
                type: integer
              version:
                description: The encoding's version, v3.
                type: string
            type: object
        title: VerticalPodAutoscalerCheckpoint
        type: object
    served: true
    storage: true
  - name: v1beta2
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
