# A Prometheus rule file. The chart wraps it in a PrometheusRule; it also loads as it is.
groups:
  - name: kyarn
    rules:
      - alert: KyarnHasNoLeader
        expr: absent(kyarn_leader == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No kyarn operator serves. Running containers go on, but nothing new starts.
      - alert: KyarnKeepsRestarting
        expr: changes(process_start_time_seconds{job="kyarn"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has restarted {{ $value }} times in 30 minutes."
      - alert: KyarnLogsErrors
        expr: increase(kyarn_complaints_total{level="ERROR"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has errors in its log."
      - alert: KyarnOperatorSaturated
        expr: rate(process_cpu_seconds_total{job="kyarn"}[5m]) > 0.9 and kyarn_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator uses all of the one core that it can use, so grants and launches are late.
      - alert: KyarnQueueNotValid
        expr: min by (queue) (kyarn_queue_valid) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The spec of queue {{ $labels.queue }} is not in force as written. Its condition Valid says why.
      - alert: KyarnQueueStarved
        expr: |
          max by (queue) (kyarn_queue_applications{state="waiting"}) > 0
          and max by (queue) (kyarn_queue_used / (kyarn_queue_guaranteed > 0)) < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Applications wait in queue {{ $labels.queue }}, though it uses under half of its guarantee.
      - alert: KyarnShuffleNearlyFull
        expr: kyarn_shuffle_used_bytes / kyarn_shuffle_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Map output in {{ $labels.pod }} is near cache.shuffleSize, past which it is refused.
  - name: kyarn-store
    rules:
      - alert: KyarnStoreDown
        expr: absent(kyarn_store_used_bytes)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The store does not answer. Finished pods keep their logs for settings.logWaitSeconds only.
      - alert: KyarnStoreFailing
        expr: rate(kyarn_store_faults_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The store's volume is full, or it cannot use its volume or bucket. Its log says why.
      - alert: KyarnStoreQuotaNearlyFull
        expr: kyarn_store_fullest_quota_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A namespace uses {{ $value | humanizePercentage }} of store.namespaceQuota.
      - alert: KyarnLogsLag
        expr: histogram_quantile(0.9, sum by (le) (rate(kyarn_store_log_lag_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of all log chunks take over {{ $value | humanizeDuration }} to reach the store.
