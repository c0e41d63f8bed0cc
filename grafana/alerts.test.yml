# For `promtool test rules`. Each alert has a case that raises it, and a near one that must not.
rule_files: [alerts.yml]
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      - {series: 'quorun_raft_applied_index{job="quorun", node="n1"}', values: "7x40"}
    alert_rule_test:
      - alertname: QuorunNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: "quorun", severity: "critical"}
            exp_annotations: {summary: "The cluster commits nothing, so it has no leader with a majority"}
  - interval: 15s
    input_series:
      - {series: 'quorun_raft_applied_index{job="quorun", node="n1"}', values: "7+30x40"}
    alert_rule_test: [{alertname: QuorunNoLeader, eval_time: 5m}]

  - interval: 15s
    input_series:
      - {series: 'up{job="quorun", instance="n2:7401"}', values: "1 0x40"}
    alert_rule_test:
      - alertname: QuorunNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: "quorun", instance: "n2:7401", severity: "warning"}
            exp_annotations: {summary: "n2:7401 does not answer"}
  - interval: 15s
    input_series:
      - {series: 'up{job="quorun", instance="n2:7401"}', values: "1x15 0x4 1x20"}
    alert_rule_test: [{alertname: QuorunNodeDown, eval_time: 5m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_queues_failed{client="shop"}', values: "2x40"}
    alert_rule_test:
      - alertname: QuorunQueueInError
        eval_time: 6m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "Client shop has queues in error"}
  - interval: 15s
    input_series:
      - {series: 'quorun_queues_failed{client="shop"}', values: "2x10 0x30"}
    alert_rule_test: [{alertname: QuorunQueueInError, eval_time: 6m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_outbound_queues_failed{client="shop", destination="erp"}', values: "0x60"}
      - {series: 'quorun_destination_down{client="shop", destination="erp"}', values: "1x60"}
    alert_rule_test:
      - alertname: QuorunOutboundInError
        eval_time: 11m
        exp_alerts:
          - exp_labels: {client: "shop", destination: "erp", severity: "warning"}
            exp_annotations: {summary: "Units do not get to erp"}
  - interval: 15s
    input_series:
      - {series: 'quorun_outbound_queues_failed{client="shop", destination="erp"}', values: "0x60"}
      - {series: 'quorun_destination_down{client="shop", destination="erp"}', values: "0x60"}
    alert_rule_test: [{alertname: QuorunOutboundInError, eval_time: 11m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_oldest_unit_age_seconds{client="shop", registration="ORDER_*", status="READY"}', values: "901+15x40"}
    alert_rule_test:
      - alertname: QuorunBacklogOld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {client: "shop", registration: "ORDER_*", severity: "warning"}
            exp_annotations: {summary: "A unit in client shop has waited for over 15 minutes"}
  - interval: 15s
    input_series:
      - {series: 'quorun_oldest_unit_age_seconds{client="shop", registration="ORDER_*", status="READY"}', values: "60x40"}
    alert_rule_test: [{alertname: QuorunBacklogOld, eval_time: 6m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_scheduler_waiting{client="shop"}', values: "1x60"}
    alert_rule_test:
      - alertname: QuorunSchedulerStarved
        eval_time: 11m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "Work in client shop finds no free work process or worker"}
  - interval: 15s
    input_series:
      - {series: 'quorun_scheduler_waiting{client="shop"}', values: "1x20 0 1x40"}
    alert_rule_test: [{alertname: QuorunSchedulerStarved, eval_time: 11m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_job_failed{client="shop", job_name="close"}', values: "0 1x10"}
    alert_rule_test:
      - alertname: QuorunJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {client: "shop", job_name: "close", severity: "critical"}
            exp_annotations: {summary: "The last run of close is CANCELED"}
  - interval: 15s
    input_series:
      - {series: 'quorun_job_failed{client="shop", job_name="close"}', values: "1 0x10"}
    alert_rule_test: [{alertname: QuorunJobFailed, eval_time: 2m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_runs_canceled_total{client="shop"}', values: "4 4 5x10"}
    alert_rule_test:
      - alertname: QuorunRunCanceled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "A run in client shop was CANCELED"}
  - interval: 15s
    input_series:
      - {series: 'quorun_runs_canceled_total{client="shop"}', values: "5x12"}
    alert_rule_test: [{alertname: QuorunRunCanceled, eval_time: 2m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_run_ready_longest_seconds{client="shop"}', values: "200+15x10"}
    alert_rule_test:
      - alertname: QuorunJobLate
        eval_time: 2m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "A run in client shop has not started within 5 minutes"}
  - interval: 15s
    input_series:
      - {series: 'quorun_run_ready_longest_seconds{client="shop"}', values: "0+15x10"}
    alert_rule_test: [{alertname: QuorunJobLate, eval_time: 2m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_runs_overdue_total{client="shop"}', values: "0 0 1x10"}
    alert_rule_test:
      - alertname: QuorunJobOverdue
        eval_time: 2m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "A run in client shop has gone past its warn-after"}
  - interval: 15s
    input_series:
      - {series: 'quorun_runs_overdue_total{client="shop"}', values: "1x12"}
    alert_rule_test: [{alertname: QuorunJobOverdue, eval_time: 2m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_calendar_left_seconds{client="shop"}', values: "5000000x260"}
    alert_rule_test:
      - alertname: QuorunCalendarRunningOut
        eval_time: 62m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "A calendar of client shop ends within 60 days"}
  - interval: 15s
    input_series:
      - {series: 'quorun_calendar_left_seconds{client="shop"}', values: "9000000x260"}
    alert_rule_test: [{alertname: QuorunCalendarRunningOut, eval_time: 62m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_disk_low{node="n1"}', values: "1x10"}
    alert_rule_test:
      - alertname: QuorunDiskLow
        eval_time: 2m
        exp_alerts:
          - exp_labels: {node: "n1", severity: "critical"}
            exp_annotations: {summary: "Node n1 is below its disk reserve, so no new unit is taken"}
  - interval: 15s
    input_series:
      - {series: 'quorun_disk_low{node="n1"}', values: "0x10"}
    alert_rule_test: [{alertname: QuorunDiskLow, eval_time: 2m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_disk_free_bytes{node="n1"}', values: "1000000-1000x200"}
    alert_rule_test:
      - alertname: QuorunDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {node: "n1", severity: "warning"}
            exp_annotations: {summary: "The disk of node n1 will be full within six hours"}
  - interval: 15s
    input_series:
      - {series: 'quorun_disk_free_bytes{node="n1"}', values: "1000000-10x200"}
    alert_rule_test: [{alertname: QuorunDiskFilling, eval_time: 40m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_clock_skew_seconds{node="n1"}', values: "-45x20"}
    alert_rule_test:
      - alertname: QuorunClockWrong
        eval_time: 3m
        exp_alerts:
          - exp_labels: {node: "n1", severity: "warning"}
            exp_annotations: {summary: "The clock of node n1 is far from the cluster's"}
  - interval: 15s
    input_series:
      - {series: 'quorun_clock_skew_seconds{node="n1"}', values: "0x20"}
    alert_rule_test: [{alertname: QuorunClockWrong, eval_time: 3m}]

  - interval: 15s
    input_series:
      - {series: 'quorun_joins_expired_total{client="shop"}', values: "0 0 1x10"}
      - {series: 'quorun_joins_expired_total{client="calm"}', values: "1x12"}
    alert_rule_test:
      - alertname: QuorunJoinExpired
        eval_time: 2m
        exp_alerts:
          - exp_labels: {client: "shop", severity: "warning"}
            exp_annotations: {summary: "A job in client shop has waited in vain for a predecessor"}
