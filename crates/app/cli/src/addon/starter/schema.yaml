type: object
properties:
  replicas:
    type: integer
    minimum: 0
  greeting:
    type: string
    default: Hello
