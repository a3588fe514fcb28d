# Generated from api/ by podfit-crdgen. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: triggerauthentications.keda.sh
spec:
  group: keda.sh
  names:
    kind: TriggerAuthentication
    plural: triggerauthentications
    shortNames:
    - ta
    - triggerauth
    singular: triggerauthentication
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Credentials for the triggers of one namespace.
        properties:
          spec:
            description: Credentials for the triggers of one namespace, from that namespace.
            properties:
              configMapTargetRef:
                description: Keys of ConfigMaps.
                items:
                  description: A parameter that is a key of a Secret or ConfigMap.
                  properties:
                    key:
                      description: The key.
                      type: string
                    name:
                      description: The Secret or ConfigMap.
                      type: string
                    parameter:
                      description: The parameter, such as `bearerToken`.
                      type: string
                  required:
                  - key
                  - name
                  - parameter
                  type: object
                type: array
              env:
                description: Variables of the scaled workload's container.
                items:
                  description: A parameter that is an environment variable.
                  properties:
                    containerName:
                      description: "The container. Default: the scaled object's envSourceContainerName."
                      type: string
                    name:
                      description: The variable.
                      type: string
                    parameter:
                      description: The parameter, such as `bearerToken`.
                      type: string
                  required:
                  - name
                  - parameter
                  type: object
                type: array
              secretTargetRef:
                description: Keys of Secrets.
                items:
                  description: A parameter that is a key of a Secret or ConfigMap.
                  properties:
                    key:
                      description: The key.
                      type: string
                    name:
                      description: The Secret or ConfigMap.
                      type: string
                    parameter:
                      description: The parameter, such as `bearerToken`.
                      type: string
                  required:
                  - key
                  - name
                  - parameter
                  type: object
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: TriggerAuthentication
        type: object
    served: true
    storage: true
