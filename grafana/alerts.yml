# Alert rules for Prometheus. runbook.md has an entry for each.
groups:
  - name: quorun
    rules:
      - alert: QuorunNoLeader
        expr: max by (job) (changes(quorun_raft_applied_index[3m])) == 0
        for: 90s
        labels: {severity: critical}
        annotations:
          summary: "The cluster commits nothing, so it has no leader with a majority"
      - alert: QuorunNodeDown
        expr: up{job="quorun"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: QuorunQueueInError
        expr: max by (client) (quorun_queues_failed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Client {{ $labels.client }} has queues in error"
      - alert: QuorunOutboundInError
        expr: max by (client, destination) (quorun_outbound_queues_failed + quorun_destination_down) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Units do not get to {{ $labels.destination }}"
      - alert: QuorunBacklogOld
        expr: max by (client, registration, destination) (quorun_oldest_unit_age_seconds{status!="NOSEND"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A unit in client {{ $labels.client }} has waited for over 15 minutes"
      - alert: QuorunSchedulerStarved
        expr: max by (client) (quorun_scheduler_waiting) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work in client {{ $labels.client }} finds no free work process or worker"
      - alert: QuorunJobFailed
        expr: max by (client, job_name) (quorun_job_failed) == 1
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.job_name }} is CANCELED"
      - alert: QuorunRunCanceled
        expr: sum by (client) (increase(quorun_runs_canceled_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run in client {{ $labels.client }} was CANCELED"
      - alert: QuorunJobLate
        expr: max by (client) (quorun_run_ready_longest_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "A run in client {{ $labels.client }} has not started within 5 minutes"
      - alert: QuorunJobOverdue
        expr: sum by (client) (increase(quorun_runs_overdue_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run in client {{ $labels.client }} has gone past its warn-after"
      - alert: QuorunJoinExpired
        expr: sum by (client) (increase(quorun_joins_expired_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A job in client {{ $labels.client }} has waited in vain for a predecessor"
      - alert: QuorunCalendarRunningOut
        expr: min by (client) (quorun_calendar_left_seconds) < 60 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A calendar of client {{ $labels.client }} ends within 60 days"
      - alert: QuorunDiskLow
        expr: max by (node) (quorun_disk_low) == 1
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} is below its disk reserve, so no new unit is taken"
      - alert: QuorunDiskFilling
        expr: min by (node) (predict_linear(quorun_disk_free_bytes[1h], 6 * 3600)) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of node {{ $labels.node }} will be full within six hours"
      - alert: QuorunClockWrong
        expr: max by (node) (abs(quorun_clock_skew_seconds)) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The clock of node {{ $labels.node }} is far from the cluster's"
