# /search has moved. Elsewhere the old limiter decides, and its successor only reports.
policies:
  search: {rate: 2/hour, key: identity}
  hourly: {rate: 3/hour, key: identity, shadow: true}

default: [{use: old, stage: after-auth}, hourly]
routes:
  GET /search: search
