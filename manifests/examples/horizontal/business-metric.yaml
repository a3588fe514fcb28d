# One replica for every 50 open orders, from a shop that serves {"orders": {"open": 230}} to holders of a token.
# The worker may read the Secret only if this namespace is in the chart's hpa.secretNamespaces.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: shop
spec:
  secretTargetRef:
    - {parameter: token, name: shop-stats, key: token}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fulfilment
spec:
  scaleTargetRef: {name: fulfilment}
  minReplicaCount: 1
  triggers:
    - type: metrics-api
      authenticationRef: {name: shop}
      metadata:
        url: http://shop.default:8080/stats
        valueLocation: orders.open
        targetValue: "50"
        authMode: bearer
