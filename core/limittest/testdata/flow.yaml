# More examples in the format of cases.yaml, on the rest of its app:
# GET /users/me, GET /admin/users, GET /admin/logs and GET /files/* are public.
# GET /search has Limit("2/minute"), GET /nested has Limit("3/minute") and then Limit("2/minute"),
# and GET /api/report is behind authentication with Limit("report") where that policy exists.
# More fields of a step: org (the identity's attribute), settle (the cost that the handler reports),
# has (headers of the last response) and violated (the body's violated-policies).

- name: the most specific rule wins
  config: |
    default: 9/minute
    routes:
      /*: 8/minute
      /admin/*: 7/minute
      /admin/users: 6/minute
      GET /admin/users: 5/minute
      /users/:id: 4/minute
      /users/me: 3/minute
  steps:
    - {policy: '"8/minute";q=8;w=60'}
    - {req: GET /admin/logs, policy: '"7/minute";q=7;w=60'}
    - {req: GET /admin/users, policy: '"5/minute";q=5;w=60'}
    - {req: GET /users/1, policy: '"4/minute";q=4;w=60'}
    - {req: GET /users/me, policy: '"3/minute";q=3;w=60'}

- name: an inline limit counts per endpoint in a rule, and across the app in the default
  config: "{default: 3/hour, routes: {/admin/*: [default, 1/minute]}}"
  steps:
    - {req: GET /admin/users, n: 2, passed: 1}
    - {req: GET /admin/logs, n: 2, passed: 1}
    - {n: 2, passed: 1, violated: [3/hour]}

- name: a named policy has one counter wherever it is used
  config: "{policies: {p: 2/minute}, routes: {/admin/*: p, /ping: p}}"
  steps:
    - {req: GET /admin/users, want: 200}
    - {req: GET /admin/logs, want: 200}
    - {want: 429}

- name: a rule's cost for a policy of the default charges it once
  config: "{policies: {p: 10/minute}, default: p, routes: {POST /login: [default, {use: p, cost: 4}]}}"
  steps:
    - {req: POST /login, quota: '"p";r=6;t=60'}

- name: HEAD follows GET and shares its counters
  config: "{routes: {GET /ping: 2/minute}}"
  steps:
    - {want: 200}
    - {req: HEAD /ping, want: 200}
    - {req: HEAD /ping, want: 429}

- name: no spelling of a path escapes its rule
  config: "{routes: {'GET /users/{id}': 1/minute}}"
  steps:
    - {req: GET /users/1, want: 200}
    - {req: GET /users/%31, want: 429}
    - {req: "GET /users/1;x=y", want: 429}
    - {req: GET /users/.x, want: 429}

- name: below a catch-all, rules match the path
  config: "{default: 5/minute, routes: {'/files/big/{name}': 1/minute, /files/free/*: off}}"
  steps:
    - {req: GET /files/big/a, want: 200}
    - {req: GET /files/big/b/, want: 429}
    - {req: GET /files/%62ig/b, want: 429}
    - {req: GET /files/big/a%2Fb, want: 429}
    - {req: GET /files/free/%2e%2e/big/c, want: 429}
    - {req: GET /files/free/a, want: 200, quota: "-"}
    - {req: GET /files/other, want: 200, policy: '"5/minute";q=5;w=60'}

- name: unknown paths and methods count as one endpoint
  config: "{default: [{rate: 3/minute, key: [ip, endpoint]}]}"
  steps:
    - {req: GET /a, want: 404}
    - {req: POST /b, want: 404}
    - {req: BREW /c, want: 404}
    - {req: BOIL /ping, want: 429}
    - {want: 200}
    - {req: GET /users/1, n: 4, passed: 3}

- name: a preflight counts like any request
  config: "{default: 1/minute}"
  steps:
    - {req: OPTIONS /ping, header: {Origin: ["https://a.example"], Access-Control-Request-Method: [GET]}, n: 2, passed: 1}

- name: a path parameter is a key, by the rule's name or the router's, in any spelling
  config: |
    routes:
      "GET /users/{user}": [{rate: 1/minute, key: "param:user"}, {rate: 5/hour, key: "param:id"}]
      "/files/{name}": [{rate: 1/minute, key: "param:name"}]
  steps:
    - {req: GET /users/a, want: 200}
    - {req: GET /users/%61, peer: 192.0.2.2, want: 429}
    - {req: GET /users/b, want: 200, quota: '"1/minute";r=0;t=60, "5/hour";r=4;t=3600'}
    - {req: GET /files/a, want: 200}
    - {req: GET /files/%61, peer: 192.0.2.2, want: 429}
    - {req: GET /files/b, want: 200}

- name: a query key falls back to the address when it is missing or empty
  config: "{default: [{rate: 1/minute, key: 'query:k'}]}"
  steps:
    - {req: "GET /ping?k=a", want: 200}
    - {req: "GET /ping?x=1&k=%61", peer: 192.0.2.2, want: 429}
    - {req: "GET /ping?k=", want: 200}
    - {want: 429}
    - {req: "GET /ping?k=192.0.2.1", want: 200}

- name: an organisation shares one quota
  config: "{policies: {org: {rate: 2/minute, key: 'attr:org'}}, default: org}"
  steps:
    - {req: GET /api/me, user: a, org: x, want: 200}
    - {req: GET /api/me, user: b, org: x, want: 200}
    - {req: GET /api/me, user: c, org: x, want: 429}
    - {req: GET /api/me, user: c, org: y, want: 200}

- name: Limit is a stage of its own, and ignores off
  config: "{default: 3/hour, routes: {/search: off}}"
  steps:
    - {req: GET /search, n: 3, passed: 2, retry: 60, policy: '"2/minute";q=2;w=60'}

- name: two Limits on one route keep their own counts, and earlier charges stand
  config: "{default: 9/hour}"
  steps:
    - {req: GET /nested, n: 2, want: 200, quota: '"9/hour";r=7;t=3600, "3/minute";r=1;t=60, "2/minute";r=0;t=60'}
    - {req: GET /nested, want: 429, quota: '"3/minute";r=0;t=60, "2/minute";r=0;t=60', violated: [2/minute]}
    - {req: GET /search, want: 200, quota: '"9/hour";r=5;t=3600, "2/minute";r=1;t=60'}

- name: Limit knows the identity
  config: "{policies: {report: {rate: 1/minute, key: identity}}, default: 9/hour}"
  steps:
    - {req: GET /api/report, user: a, n: 2, passed: 1}
    - {req: GET /api/report, user: b, want: 200}

- name: a policy is charged once however many middlewares name it
  config: "{policies: {report: 2/minute}, default: report}"
  steps:
    - {req: GET /api/report, user: a, n: 3, passed: 2}

- name: the wait covers an earlier stage that has too little left for the cost
  config: "{default: [{rate: 5/hour, cost: 2}, {rate: 1/minute, key: identity}]}"
  steps:
    - {req: GET /api/me, user: a, n: 2, passed: 1, retry: 3600, quota: '"5/hour";r=1;t=3600, "1/minute";r=0;t=60'}

- name: the wait leaves out an earlier stage that refunds the 429
  config: "{default: [{rate: 1/hour, countStatus: 401}, {rate: 1/minute, key: identity}]}"
  steps:
    - {req: GET /api/me, user: a, n: 2, passed: 1, retry: 60}
    - {at: 60s, req: GET /api/me, user: a, want: 200}

- name: a public route skips the default's after-auth policies, but not its own
  config: "{default: [{rate: 1/minute, key: identity}], routes: {POST /login: [default, {rate: 2/hour, key: identity}]}}"
  steps:
    - {n: 3, want: 200, quota: "-"}
    - {req: POST /login, n: 3, passed: 2, retry: 3600}
    - {req: POST /login, peer: 192.0.2.2, want: 200}

- name: failed authentication does not make a route public
  config: "{routes: {/api/me: [{rate: 1/minute, key: identity}]}}"
  steps:
    - {req: GET /api/me, n: 3, want: 401}
    - {req: GET /api/me, user: a, want: 200}
    - {req: GET /api/me, user: b, want: 200}

- name: an exempt address skips everything, an exempt identity the second stage
  config: "{default: [3/hour, {rate: 1/minute, key: identity}], exempt: {ips: [203.0.113.0/28], identities: [monitor]}}"
  steps:
    - {req: GET /search, peer: 203.0.113.5, n: 5, want: 200, quota: "-"}
    - {req: GET /api/me, user: monitor, n: 4, passed: 3, violated: [3/hour]}

- name: a fallback hop is not exempt
  config: "{default: 1/minute, trustedProxies: [192.0.2.1], exempt: {ips: [192.0.2.1, 198.51.100.1]}}"
  steps:
    - {header: {X-Forwarded-For: [198.51.100.1]}, n: 3, want: 200}
    - {header: {X-Forwarded-For: [junk]}, n: 2, passed: 1}
    - {header: {X-Real-Ip: [198.51.100.2]}, want: 429}

- name: a hidden policy shows only in the wait
  config: "{policies: {p: 5/minute, h: {rate: 1/hour, hidden: true}}, default: [p, h]}"
  steps:
    - {want: 200, quota: '"p";r=4;t=60', policy: '"p";q=5;w=60'}
    - {want: 429, retry: 3600, quota: "-", policy: '"p";q=5;w=60', violated: []}

- name: a rule with only shadows adds to what would apply without it
  config: |
    default: 1/minute
    routes:
      /ping: [{rate: 1/hour, shadow: true}]
      /admin/*: 2/minute
      /admin/users: [{rate: 1/hour, shadow: true}]
  steps:
    - {n: 3, passed: 1, retry: 60}
    - {req: GET /admin/users, n: 3, passed: 2, retry: 60}

- name: the shadow switch turns off every rejection and header
  config: "{shadow: true, default: 1/minute}"
  steps:
    - {req: GET /search, n: 4, want: 200, quota: "-", policy: "-"}

- name: x-ratelimit shows the tightest policy
  config: "{headers: x-ratelimit, default: 5/hour; 2/minute}"
  steps:
    - {at: 0.5s, quota: "-", policy: "-", has: {X-RateLimit-Limit: 2, X-RateLimit-Remaining: 1, X-RateLimit-Reset: 1893456061}}
    - {n: 2, passed: 1, retry: 60, has: {X-RateLimit-Limit: 2, X-RateLimit-Remaining: 0, X-RateLimit-Reset: 1893456061}}

- name: both sends both
  config: "{headers: both, default: 2/minute}"
  steps:
    - {quota: '"2/minute";r=1;t=60', has: {X-RateLimit-Remaining: 1, X-RateLimit-Reset: 1893456060}}

- name: none keeps only Retry-After
  config: "{headers: none, default: 1/minute}"
  steps:
    - {n: 2, passed: 1, retry: 60, quota: "-", policy: "-", has: {X-RateLimit-Limit: "-"}}

- name: an interval that is not whole seconds has no w
  config: "{default: 1/250ms}"
  steps:
    - {policy: '"1/250ms";q=1', quota: '"1/250ms";r=0;t=1'}

- name: a cost that can never fit has no wait and changes nothing
  config: |
    policies:
      p: {rate: 5/minute, key: identity, plans: {pro: 50/minute}}
      e: {rate: 1/minute, key: identity, algorithm: elastic-window}
    default: [p, e]
    routes: {POST /api/export: [{use: p, cost: 10}, e]}
  steps:
    - {req: POST /api/export, user: a, want: 429, retry: "-", quota: '"p";r=5'}
    - {req: GET /api/me, user: a, want: 200, quota: '"p";r=4;t=60, "e";r=0;t=60'}
    - {at: 30s, req: POST /api/export, user: a, want: 429, retry: "-"}
    - {at: 60s, req: POST /api/export, user: a, plan: pro, want: 200}

- name: a plan has its own burst, and an unknown plan gets the policy's rate
  config: "{default: [{rate: 1/second, algorithm: token-bucket, burst: 2, key: identity, plans: {pro: {rate: 2/second, burst: 5}}}]}"
  steps:
    - {req: GET /api/me, user: a, plan: gold, n: 9, passed: 2}
    - {req: GET /api/me, user: a, plan: pro, n: 9, passed: 3}

- name: an elastic lockout ends at maxLockout
  config: "{default: [{rate: 1/10s, algorithm: elastic-window, maxLockout: 25s}]}"
  steps:
    - {at: 0s, n: 25, every: 1s, passed: 1, retry: 1}
    - {at: 25s, want: 200}

- name: a class of statuses counts
  config: "{default: [{rate: 2/minute, countStatus: 4xx, algorithm: moving-window}]}"
  steps:
    - {reply: 500, n: 3, want: 500}
    - {reply: 403, want: 403}
    - {reply: 418, want: 418}
    - {want: 429}

- name: settling refunds an estimate, and debt blocks until it is paid
  config: "{default: [{rate: 100/100s, algorithm: token-bucket, cost: 10, settle: true, name: t}]}"
  steps:
    - {settle: 4, want: 200, quota: '"t";r=90;t=1'}
    - {settle: 126, want: 200, quota: '"t";r=86;t=1'}
    - {want: 429, retry: 40, quota: '"t";r=0;t=40'}
    - {at: 39s, want: 429}
    - {at: 40s, want: 200}
