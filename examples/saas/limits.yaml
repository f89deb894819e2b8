# An identity without a plan is on the free one: each policy's own rate.
policies:
  perIp: {rate: 6000/minute, hidden: true}
  second: {rate: 5/second, algorithm: token-bucket, key: identity, plans: {pro: 50/second, enterprise: 500/second}}
  daily: {rate: 100/day, align: true, timezone: Europe/Bratislava, key: identity, plans: {pro: 10000/day, enterprise: off}}
  monthly:
    rate: 1000/month
    key: "attr:org"
    anchored: true
    notifyAt: [80%, 100%]
    plans: {pro: 1000000/month, enterprise: {rate: 5000000/month, soft: true}}

default: [perIp, second, daily, monthly]
routes:
  POST /api/reports: [perIp, second, {use: daily, cost: 25}, {use: monthly, cost: 25}]
  GET /usage: perIp
  GET /metrics: off
