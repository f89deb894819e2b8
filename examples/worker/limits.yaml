policies:
  # With a Redis or file store, every worker keeps to this one rate.
  vendor: {rate: 10/second, key: global, algorithm: token-bucket, burst: 1, wait: 2s}
