# Who is the client, which is the route, and what is sent: in the format of cases.yaml and flow.yaml.
# /any takes any method, and so does /any/limit, which has Limit("2/minute").

- name: an address that embeds an IPv4 client counts as that client
  config: "{default: 1/minute}"
  steps:
    - {peer: "64:ff9b::192.0.2.1", want: 200}
    - {peer: "64:ff9b::198.51.100.2", want: 200}
    - {peer: 192.0.2.1, want: 429}
    - {peer: "2002:c000:201:1::1", want: 429}
    - {peer: "2002:c000:201:2::1", want: 429}
    - {peer: "2001:0:4136:e378:8000:63bf:3fff:fdfe", want: 429}
    - {peer: "64:ff9b:1::198.51.100.2", want: 429}

- name: an embedded address is no trusted proxy
  config: "{default: 1/minute, trustedProxies: [192.0.2.1]}"
  steps:
    - {peer: "2002:c000:201::1", header: {X-Forwarded-For: [198.51.100.1]}, want: 200}
    - {peer: "2002:c000:201::1", header: {X-Forwarded-For: [198.51.100.2]}, want: 429}

- name: a network is a /24 or a /48
  config: "{default: {rate: 1/minute, key: network}}"
  steps:
    - {peer: 192.0.2.1, want: 200}
    - {peer: 192.0.2.200, want: 429}
    - {peer: 192.0.3.1, want: 200}
    - {peer: "2001:db8:1:1::1", want: 200}
    - {peer: "2001:db8:1:ffff::1", want: 429}
    - {peer: "2001:db8:2::1", want: 200}

- name: a host has one spelling
  config: "{default: {rate: 1/minute, key: host}}"
  steps:
    - {req: "GET http://a.example/ping", want: 200}
    - {req: "GET http://A.Example:8443/ping", want: 429}
    - {req: "GET http://a.example./ping", want: 429}
    - {req: "GET http://a.example.:80/ping", peer: 192.0.2.2, want: 429}
    - {req: "GET http://b.example/ping", want: 200}

- name: CloudFront's address has a port and no brackets
  config: "{default: 1/minute, trustedProxies: [192.0.2.1], clientIPHeader: CloudFront-Viewer-Address}"
  steps:
    - {header: {CloudFront-Viewer-Address: ["2001:db8:1:1:a:b:c:d:50001"]}, want: 200}
    - {header: {CloudFront-Viewer-Address: ["2001:db8:1:1::d:443"]}, want: 429}
    - {header: {CloudFront-Viewer-Address: ["2001:db8:1:2:a:b:c:d:50001"]}, want: 200}
    - {header: {CloudFront-Viewer-Address: ["198.51.100.1:50001"]}, want: 200}
    - {header: {CloudFront-Viewer-Address: ["198.51.100.1:50002"]}, want: 429}

- name: any method has one quota under a rule that names none
  config: "{routes: {/any: 2/hour}}"
  steps:
    - {req: POST /any, want: 200}
    - {req: PUT /any, want: 200}
    - {req: GET /any, want: 429}
    - {req: PATCH /any, want: 429}
    - {req: CONNECT /any, want: 429}
    - {req: PROPFIND /any, want: 429}

- name: any method has one quota under Limit, and under an endpoint key
  config: "{default: {rate: 3/hour, key: [ip, endpoint]}}"
  steps:
    - {req: POST /any/limit, want: 200}
    - {req: PUT /any/limit, want: 200}
    - {req: DELETE /any/limit, want: 429, violated: [2/minute]}
    - {req: TRACE /any/limit, want: 429, violated: [3/hour]}
    - {req: TRACE /any, want: 200}

- name: a spelling that some routers take for a rule's gets that rule too, and never off
  config: |
    default: 9/minute
    routes: {/files/login: 1/minute, /files/Admin/*: 1/minute, /files/free: off, /files/robots.txt: off, /files/*: [default]}
  steps:
    - {req: GET /files/login, want: 200}
    - {req: GET /files/LOGIN, want: 429}
    - {req: GET /files/login.json, want: 429}
    - {req: GET /files/Login.xml/, want: 429}
    - {req: "GET /files/login;x=1", want: 429}
    - {req: GET /files/admin/a, want: 200, quota: '"9/minute";r=8;t=60, "1/minute";r=0;t=60'}
    - {req: GET /files/Admin/a, want: 429}
    - {req: GET /files/FREE, want: 200, quota: '"9/minute";r=7;t=60'}
    - {req: GET /files/free.js, want: 200, quota: '"9/minute";r=6;t=60'}
    - {req: GET /files/robots.txt, want: 200, quota: "-"}

- name: a rule with a final slash covers the catch-all that it names
  config: "{routes: {GET /files/: 1/minute, /files/free: off}}"
  steps:
    - {req: GET /files/a, want: 200}
    - {req: GET /files/b/c, want: 429}
    - {req: GET /files/free, want: 200}

- name: a rule may have escapes
  config: "{routes: {/files/caf%C3%A9: 1/minute, /files/a%20b: 1/minute}}"
  steps:
    - {req: GET /files/caf%c3%a9, n: 2, passed: 1}
    - {req: GET /files/a%20b, n: 2, passed: 1}

- name: names in one header differ, ignoring case
  config: |
    policies: {daily: 9/day, Daily: 8/day}
    default: [daily, Daily, 2/minute]
    routes: {/ping: [daily, Daily]}
  steps:
    - {quota: '"daily";r=8;t=86400, "Daily (2)";r=7;t=86400', policy: '"daily";q=9;w=86400, "Daily (2)";q=8;w=86400'}
    - {req: GET /search, quota: '"daily";r=7;t=86400, "Daily (2)";r=6;t=86400, "2/minute";r=1;t=60, "2/minute (2)";r=1;t=60'}

- name: a twin keeps its name in a rejection
  config: "{default: {rate: 9/minute, name: 2/minute}}"
  steps:
    - {req: GET /search, n: 3, passed: 2, violated: ["2/minute (2)"], quota: '"2/minute (2)";r=0;t=60', policy: '"2/minute";q=9;w=60, "2/minute (2)";q=2;w=60'}

- name: ietf-12 has a and w
  config: "{headers: ietf-12, default: 1/minute}"
  steps:
    - {quota: '"1/minute";a=0;w=60', policy: '"1/minute";q=1;w=60'}
    - {at: 15s, want: 429, quota: '"1/minute";a=0;w=45', has: {Cache-Control: no-store}}

- name: losing a plan blocks for one refill at most
  config: |
    policies: {p: {rate: 100/day, algorithm: token-bucket, key: identity, plans: {pro: 10000/day}}}
    default: p
    routes: {POST /api/export: {use: p, cost: 8000}}
  steps:
    - {req: POST /api/export, user: a, plan: pro, want: 200}
    - {req: GET /api/me, user: a, want: 429, retry: 864}
    - {req: GET /api/me, user: a, plan: pro, want: 200, quota: '"p";r=1999;t=9'}
    - {at: 864s, req: GET /api/me, user: a, n: 2, passed: 1}

- name: debt is paid on any plan, and only debt
  config: "{default: {rate: 100/day, algorithm: token-bucket, key: identity, settle: true, name: p, plans: {pro: 10000/day}}}"
  steps:
    - {req: GET /api/me, user: a, plan: pro, settle: 8000, want: 200}
    - {req: GET /api/me, user: a, want: 429, retry: 864}
    - {req: GET /api/me, user: b, plan: pro, settle: 10050, want: 200}
    - {req: GET /api/me, user: b, want: 429, retry: 44064}
    - {req: GET /api/me, user: c, settle: 600, want: 200}
    - {req: GET /api/me, user: c, want: 429, retry: 432864}
    - {req: GET /api/me, user: c, plan: pro, want: 200, quota: '"p";r=9399;t=9'}
