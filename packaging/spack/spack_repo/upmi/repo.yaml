repo:
  namespace: upmi
  api: v2.0
