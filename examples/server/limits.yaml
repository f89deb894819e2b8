# The limits of the example server. Edit this file while it runs: it reloads.
policies:
  perIp: 100/minute
  ping: 10/minute
  perUser: {rate: 5/minute, key: identity, plans: {pro: 100/minute}}
  login: {rate: 3/15 minutes, countStatus: [401, 403]}

default: [perIp, perUser]
routes:
  GET /ping: ping
  POST /login: [perIp, login]
  GET /users/{id}: 2/second; 100/hour
  /healthz: off
  /admin/*: off
