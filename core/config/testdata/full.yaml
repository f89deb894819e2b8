# Every kind of value that a policy file can hold.
store: {type: memory, maxKeys: 5000}
onStoreFailure: local
trustedProxies: [10.0.0.0/8, unix]
clientIPHeader: Forwarded
ipv6Prefix: 56
headers: both
exempt: {ips: [203.0.113.0/28], identities: [monitor]}

policies:
  perIp: 100/minute
  perUser:
    limit: 1000
    interval: 1 day
    name: daily
    key: identity
    align: true
    prefetch: true
    plans: {pro: 50000/day, internal: off}
  tokens: {rate: 5000000/month, align: true, key: "attr:org", cost: 1000, settle: true}
  login: {rate: 5/15 minutes, countStatus: [401, 4xx], hidden: true, onStoreFailure: deny, ban: [5m, 1d]}
  burst: {rate: 10/second, algorithm: token-bucket, burst: 30, key: [identity, endpoint], plans: {pro: {rate: 20/second, burst: 90}}}
  trial: {rate: 20/minute, algorithm: elastic-window, maxLockout: 1 hour, shadow: true, stage: after-auth}
  billed: {rate: 1000/month, anchored: true, timezone: Asia/Tokyo, notifyAt: [80%, 100%], plans: {big: {soft: true}}}
  streams: {concurrent: 3, key: identity, lease: 30s, wait: 2s, plans: {pro: {concurrent: 20}}}

default: [perIp, perUser]
routes:
  POST /login: [default, login]
  GET /users/{id}: 5/second; 100/hour
  POST /export: [perIp, {use: perUser, cost: 50}, {rate: 2/hour, key: identity, name: export}]
  /admin/*: [perIp, burst]
  /healthz: off
