MODULE_KEY:
  replicas: 1
