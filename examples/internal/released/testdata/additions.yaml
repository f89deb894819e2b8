# The policies under which the second release wrote additions.json: each kind of
# data that it added to format 1. Never change it.
policies:
  slots: {concurrent: 3, key: identity, lease: 1h}
  open: {rate: 100/day, key: identity, cost: 60, settle: true}
  bans: {rate: 1/minute, key: identity, ban: [1h, 2h]}
  advances: {rate: 1000000/day, key: identity, prefetch: true}
  shifts: {rate: 1000/day, key: identity, algorithm: moving-window, cost: 10, settle: true}
  daily: {rate: 10/day, key: identity, align: true}
