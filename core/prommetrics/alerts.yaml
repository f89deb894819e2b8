# Alerts for Prometheus. Add this file to rule_files, and change what does not suit you.
groups:
  - name: ratelimit
    rules:
      - alert: RateLimitStoreDown
        expr: ratelimit_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The rate limiter's store is down or full, so servers do not share their limits.

      - alert: RateLimitCountsLocally
        expr: sum without (policy) (increase(ratelimit_local_decisions_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests have been counted without the store.

      - alert: RateLimitUnchecked
        expr: sum without (outcome) (increase(ratelimit_requests_total{outcome=~"failed_open|unavailable"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests have passed uncounted, or have got a 503, for want of the store.

      - alert: RateLimitBacklogStuck
        expr: ratelimit_backlog > 0 and ratelimit_store_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store is back, but has yet to learn what was counted in its outage.

      - alert: RateLimitEvicts
        expr: increase(ratelimit_store_evictions_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The memory store is full, so some clients get a fresh quota.

      - alert: RateLimitReloadFailed
        expr: increase(ratelimit_failed_reloads_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A change to the policies was refused, so the old ones are in force.

      - alert: RateLimitRejectsMany
        expr: |
          sum without (outcome) (rate(ratelimit_requests_total{outcome="rejected"}[5m]))
            > 0.25 * sum without (outcome) (rate(ratelimit_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the requests are rejected, which is a flood or a limit that is too low.
