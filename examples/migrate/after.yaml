headers: both # clients still read X-RateLimit-Remaining
policies:
  search: {rate: 2/hour, key: identity}
  hourly: {rate: 3/hour, key: identity}

default: hourly
routes:
  GET /search: search
