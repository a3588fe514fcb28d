layout: separate
hpa:
  enabled: false
