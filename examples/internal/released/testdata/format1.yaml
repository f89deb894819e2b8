# The policies under which the first release wrote format1.json: every algorithm,
# every kind of key, and every place where a limit can stand. Never change it.
policies:
  fixed-window: {rate: 10/hour}
  sliding-window: {rate: 10/hour, algorithm: sliding-window}
  moving-window: {rate: 10/hour, algorithm: moving-window}
  token-bucket: {rate: 10/day, algorithm: token-bucket}
  elastic-window: {rate: 10/hour, algorithm: elastic-window}
  clock: {rate: 10/day, align: true}
  month: {rate: 10/month, align: true}
  identity: {rate: 10/hour, key: identity}
  plan: {rate: 1/minute, key: identity, plans: {pro: 10/hour}}
  attr: {rate: 10/hour, key: "attr:org"}
  endpoint: {rate: 10/hour, key: endpoint}
  global: {rate: 10/hour, key: global}
  header: {rate: 10/hour, key: "header:X-Key"}
  long: {rate: 10/hour, key: "header:X-Long"}
  missing: {rate: 10/hour, key: "header:X-Missing"}
  query: {rate: 10/hour, key: "query:q"}
  param: {rate: 10/hour, key: "param:id"}
  parts: {rate: 10/hour, key: [ip, identity, endpoint]}
  function: 10/hour
default: {rate: 10/hour, name: default}
routes:
  /algorithms: [fixed-window, sliding-window, moving-window, token-bucket, elastic-window, clock, month]
  GET /keys/{id}: [identity, plan, attr, endpoint, global, header, long, missing, query, param, parts, function]
  GET /rule: {rate: 10/hour, name: rule}
  /any: {rate: 10/hour, name: any}
  /below/*: {rate: 10/hour, name: below}
  /limit: off
  /limit-any: off
