# One file and one quota for both ports.
policies:
  perIp: 600/minute
  daily: {rate: 5/day, key: identity}
  messages: {rate: 20/minute, key: identity}

default: [perIp, daily]
routes:
  GET /items: default
  /grpc.health.v1.Health/Watch: [default, {concurrent: 2, key: identity}]
  /grpc.reflection.v1.ServerReflection/*: perIp
