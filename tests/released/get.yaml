items:
- container: app
  cpu:
    changePercent: -80
    limit: null
    lowerBound: 322m
    request: "2"
    target: 410m
    upperBound: 468m
    usage: 310m
  memory:
    changePercent: -71
    limit: null
    lowerBound: 1181Mi
    request: 4Gi
    target: "1238659775"
    upperBound: 1351Mi
    usage: 980Mi
  mode: "Off"
  name: api
  namespace: shop
  pods: 4
  reason: updateMode is Off
  state: not applied
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: api
totals:
  added:
    cpu: "0"
    memory: "0"
  freed:
    cpu: 6360m
    memory: "12225230084"
