# Prometheus rules for `tierline serve`. List this file under `rule_files`, and scrape every node in a job named tierline:
#   scrape_configs:
#     - job_name: tierline
#       authorization: { credentials_file: /etc/prometheus/tierline-read-token }
#       static_configs: [{ targets: ["tierline-1:4437"] }]
# The thresholds are starting points.
groups:
  - name: tierline-store
    rules:
      - alert: TierlineDown
        expr: up{job="tierline"} == 0 or absent(up{job="tierline"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot read the metrics of Tierline {{ $labels.instance }}.
          description: Check that the server runs, and that the token of the scrape may read everything.

      - alert: TierlineTieringBehind
        expr: tierline_untiered_age_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Shard {{ $labels.shard }} on {{ $labels.instance }} has records that were not tiered for {{ $value | humanizeDuration }}.
          description: >-
            With local durability they exist only on that disk, so keep it. Appends stop once the log is full.
            The server's log says why the storage takes no writes.

      - alert: TierlineStorageErrors
        expr: |
          sum without (operation) (rate(tierline_storage_errors_total[5m]))
            / sum without (operation) (rate(tierline_storage_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls from {{ $labels.instance }} to its storage fail."
          description: Check the storage's health, its rate limits and the server's credentials.

      - alert: TierlineAppendsSlow
        expr: histogram_quantile(0.99, rate(tierline_append_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The slowest appends on {{ $labels.instance }} take {{ $value | humanizeDuration }}.
          description: Look at the disk of the data directory, or with remote durability at the storage.

      - alert: TierlineServerErrors
        expr: |
          sum without (method, status) (rate(tierline_http_responses_total{status=~"5.."}[5m]))
            / sum without (method, status) (rate(tierline_http_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its HTTP requests, probes included."
          description: Ask /readyz whether it takes appends. The console and the server's log give the reason.

      - alert: TierlineOverloaded
        expr: nodejs_eventloop_lag_p99_seconds{job="tierline"} > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Work on {{ $labels.instance }} waits {{ $value | humanizeDuration }} for the processor.
          description: Give it more processor time, or add a node to the cluster.

  - name: tierline-groups
    rules:
      - alert: TierlineGroupBehind
        # Each node of a cluster counts its own partitions.
        expr: sum without (instance) (tierline_group_lag_records) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanize }} records behind in {{ $labels.topic }}."
          description: Check that its consumers run and keep up, or delete the group if it is no longer used.

  - name: tierline-queues
    rules:
      - alert: TierlineQueueStalled
        expr: tierline_queue_oldest_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A job of {{ $labels.group }} in {{ $labels.stream }} has been due for {{ $value | humanizeDuration }}.
          description: Check that the queue is not paused, and that enough workers run.

      - alert: TierlineQueueHasDeadJobs
        expr: tierline_queue_jobs{state="dead"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has given up on {{ $value }} jobs in {{ $labels.stream }}."
          description: Read their errors in the console, mend the cause, and run "tierline groups redrive".

      - alert: TierlineQueueDroppedJobs
        # The series begins with the first loss, which `increase` alone would miss.
        expr: |
          increase(tierline_queue_dropped_total[1h]) > 0
            or (tierline_queue_dropped_total unless last_over_time(tierline_queue_dropped_total[1h] offset 1h))
        labels: { severity: critical }
        annotations:
          summary: Retention removed jobs from {{ $labels.stream }} that {{ $labels.group }} had not finished.
          description: Those jobs will never run. Lengthen the topic's retention, or add workers.
