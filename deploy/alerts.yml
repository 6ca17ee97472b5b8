# Prometheus rules for the states that an operator must hear of. Scrape /metrics on every node, with an observer's token.
#
# Every node reports the figures of the whole cluster, so those rules take the `max`. If one Prometheus watches several
# installations, give each a `job` of its own.
groups:
  - name: tollgate
    rules:
      - alert: TollgateNodeDown
        expr: up == 0 and on (job, instance) present_over_time(tollgate_database_up[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The node {{ $labels.instance }} does not answer its scrapes.
          description: It is down, or Prometheus's token has ended. Checking a token needs the database.

      - alert: TollgateAllNodesDown
        expr: max by (job) (up) == 0 and on (job) present_over_time(tollgate_database_up[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No node answers its scrapes.
          description: Look at PostgreSQL first, then at the nodes, then at Prometheus's token.

      - alert: TollgateDatabaseDown
        expr: tollgate_database_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The node {{ $labels.instance }} cannot reach PostgreSQL.
          description: It starts no call and takes no decision. Running commands go on, and are stored afterwards.

      - alert: TollgateNoWorker
        expr: max by (job) (tollgate_live_workers) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No worker holds a lease, so no call can run.
          description: API nodes stay ready meanwhile. `tollgate node list` shows the workers.

      - alert: TollgateWorkerAway
        expr: max by (job) (tollgate_away_workers) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Workers that have no lease and are not retired: {{ $value }}."
          description: Start each again, or give it up with `tollgate node retire`.

      - alert: TollgateSessionsUnavailable
        expr: max by (job) (tollgate_unavailable_sessions) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Sessions that wait for a worker which has their only copy: {{ $value }}."
          description: Bring the worker back, or accept the loss with `tollgate session recover`.

      - alert: TollgateNoRoomForSessions
        expr: sum by (job) (tollgate_session_room) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker takes a new session.
          description: Each is drained, low on disk, or at `limits.sessions_per_node`.

      - alert: TollgateDiskFilling
        expr: predict_linear(tollgate_disk_room_bytes[1h], 4 * 3600) < 0 and tollgate_disk_room_bytes > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The disk of {{ $labels.instance }} will reach `node.min_free_disk_mb` within four hours.
          description: Delete sessions and snapshots, shorten their retention, or enlarge the disk.

      - alert: TollgateDiskFull
        expr: tollgate_disk_room_bytes == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The disk of {{ $labels.instance }} is at `node.min_free_disk_mb`.
          description: Its sessions cannot write until space is freed.

      - alert: TollgateStorageDown
        expr: tollgate_storage_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The worker {{ $labels.instance }} cannot reach `[storage]`.
          description: Its sessions go on unsaved and cannot move. Its log has the store's answer.

      - alert: TollgateRequestsFailing
        expr: >-
          sum by (job) (rate(tollgate_http_requests_total{status=~"5.."}[5m]))
          / sum by (job) (rate(tollgate_http_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail with a 5xx status."
          description: A 503 names its cause in its body, and a 500 in the node's log.

      - alert: TollgateQuotaRefusals
        expr: sum by (job, team, pool) (rate(tollgate_quota_refusals_total[5m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The team {{ $labels.team }} keeps being refused for want of {{ $labels.pool }}.
          description: Raise its quota or the node's limit, or find what holds the pool.

      - alert: TollgateApprovalWaiting
        expr: max by (job) (tollgate_oldest_pending_approval_seconds) > 1200
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An agent has waited {{ $value | humanizeDuration }} for a reviewer.
          description: Check that someone watches the console, and that its webhooks arrive.

      - alert: TollgateWebhookFailing
        expr: max by (job) (tollgate_failing_webhooks) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Webhooks whose latest delivery failed: {{ $value }}."
          description: Reviewers may not hear of requests. The console's Team page has the error, and can retry.
