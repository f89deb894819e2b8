# An identity without a plan is on the free one: each policy's own rate.
policies:
  perIp: {rate: 6000/minute, hidden: true}
  second: {rate: 5/second, algorithm: token-bucket, key: identity, plans: {pro: 50/second}}
  daily: {rate: 100/day, align: true, key: identity, plans: {pro: 10000/day}}
  monthly: {rate: 1000/month, align: true, key: "attr:org", plans: {pro: 1000000/month}}

default: [perIp, second, daily, monthly]
routes:
  POST /api/reports: [perIp, second, {use: daily, cost: 25}, {use: monthly, cost: 25}]
  GET /usage: perIp
  GET /metrics: off
