rule_files: [../alerts.yaml]
evaluation_interval: 1m

# Each test has one server to which something happens after ten minutes, and one to which nothing does.
tests:
  - interval: 1m
    input_series:
      - {series: 'ratelimit_store_up{instance="hit"}', values: 1x10 0x3 1x20}
      - {series: 'ratelimit_backlog{instance="hit"}', values: 0x10 5x24}
      - {series: 'ratelimit_local_decisions_total{instance="hit", policy="p"}', values: 0x10 7x24}
      - {series: 'ratelimit_requests_total{instance="hit", outcome="unavailable"}', values: 0x10 1x24}
      - {series: 'ratelimit_requests_total{instance="hit", outcome="allowed"}', values: 0+100x35}
      - {series: 'ratelimit_requests_total{instance="hit", outcome="rejected"}', values: 0x10 0+900x24}
      - {series: 'ratelimit_store_evictions_total{instance="hit"}', values: 0x10 3x24}
      - {series: 'ratelimit_failed_reloads_total{instance="hit"}', values: 0x10 1x24}

      - {series: 'ratelimit_store_up{instance="calm"}', values: 1x35}
      - {series: 'ratelimit_backlog{instance="calm"}', values: 0x35}
      - {series: 'ratelimit_local_decisions_total{instance="calm", policy="p"}', values: 0x35}
      - {series: 'ratelimit_requests_total{instance="calm", outcome="unavailable"}', values: 0x35}
      - {series: 'ratelimit_requests_total{instance="calm", outcome="allowed"}', values: 0+100x35}
      - {series: 'ratelimit_requests_total{instance="calm", outcome="rejected"}', values: 0+5x35}
      - {series: 'ratelimit_store_evictions_total{instance="calm"}', values: 0x35}
      - {series: 'ratelimit_failed_reloads_total{instance="calm"}', values: 0x35}

    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS
        exp_samples: []
      - eval_time: 13m
        expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="RateLimitStoreDown", instance="hit"}', value: 1}
          - {labels: '{alertname="RateLimitCountsLocally", instance="hit"}', value: 1}
          - {labels: '{alertname="RateLimitUnchecked", instance="hit"}', value: 1}
          - {labels: '{alertname="RateLimitEvicts", instance="hit"}', value: 1}
          - {labels: '{alertname="RateLimitReloadFailed", instance="hit"}', value: 1}
      - eval_time: 30m
        expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="RateLimitBacklogStuck", instance="hit"}', value: 1}
          - {labels: '{alertname="RateLimitRejectsMany", instance="hit"}', value: 1}
