# Any gRPC scaler. This one is KEDA's HTTP add-on.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: storefront
spec:
  scaleTargetRef: {name: storefront}
  maxReplicaCount: 20
  triggers:
    - type: external-push
      metadata:
        scalerAddress: keda-add-ons-http-external-scaler.keda:9090
        httpScaledObject: storefront
