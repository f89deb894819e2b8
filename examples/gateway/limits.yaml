policies:
  perIp: 600/minute
  # A call needs 100 tokens to start, and pays for what it really used.
  perModel:
    rate: 600/minute
    algorithm: token-bucket
    key: [identity, "attr:model"]
    cost: 100
    settle: true
    plans: {pro: 600000/minute}
  monthly:
    rate: 5000/month
    align: true
    key: identity
    cost: 100
    settle: true
    notifyAt: [80%, 100%]
    plans: {pro: {rate: 10000/month, soft: true}}
  streams: {concurrent: 3, key: identity}

default: perIp
routes:
  POST /v1/complete: [default, perModel, monthly, streams]
