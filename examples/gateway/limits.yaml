policies:
  perIp: 600/minute
  # A call needs 100 tokens to start, and pays for what it really used.
  tokens: {rate: 600/minute, algorithm: token-bucket, key: identity, cost: 100, settle: true}
  streams: {concurrent: 3, key: identity}

default: perIp
routes:
  POST /v1/models/{model}/complete: [default, tokens, streams]
