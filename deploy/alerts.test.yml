# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy, healthy deployment raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="sagaflow", instance="a"}', values: 1x20 }
      - { series: 'up{job="other", instance="z"}', values: 0x20 }
      - { series: 'sagaflow_site_up{job="sagaflow", instance="a"}', values: 1x20 }
      - { series: 'sagaflow_site_up{job="sagaflow", instance="b"}', values: 0x20 }
      - { series: 'sagaflow_ready_seconds{job="sagaflow", instance="a"}', values: 0+60x20 }
      - { series: 'sagaflow_live_runs{job="sagaflow", saga="order", status="running"}', values: 500x20 }
      - { series: 'sagaflow_dead_letters{job="sagaflow"}', values: 0x20 }
      - { series: 'sagaflow_queue_outstanding{job="sagaflow", queue="busy"}', values: 500x20 }
      - { series: 'sagaflow_queue_oldest_seconds{job="sagaflow", queue="busy"}', values: 299x20 }
      - { series: 'sagaflow_queue_consumers{job="sagaflow", queue="busy"}', values: 2x18 0 0 }
      - { series: 'sagaflow_queue_outstanding{job="sagaflow", queue="idle"}', values: 0x20 }
      - { series: 'sagaflow_queue_ready{job="sagaflow", queue="idle"}', values: 0x20 }
      - { series: 'sagaflow_queue_consumers{job="sagaflow", queue="idle"}', values: 0x20 }
      - { series: 'sagaflow_handler_calls_total{job="sagaflow", step="s", ending="done"}', values: 0+50x20 }
      - { series: 'sagaflow_handler_calls_total{job="sagaflow", step="s", ending="failed"}', values: 0+25x20 }
      - { series: 'sagaflow_handler_calls_total{job="sagaflow", step="s", ending="try_again"}', values: 0+25x20 }
      - { series: 'sagaflow_handler_calls_total{job="sagaflow", step="s", ending="raised"}', values: 0+1x20 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: [] }

  - name: two orchestrators report the same stopped runs and dead letters once
    interval: 1m
    input_series:
      - series: sagaflow_live_runs{instance="a", saga="order", status="stopped", reason="deadline", step="charge"}
        values: 3x10
      - series: sagaflow_live_runs{instance="b", saga="order", status="stopped", reason="deadline", step="charge"}
        values: 3x10
      - { series: 'sagaflow_dead_letters{instance="a"}', values: 2x10 }
      - { series: 'sagaflow_dead_letters{instance="b"}', values: 2x10 }
    alert_rule_test:
      - { alertname: SagaflowRunsStopped, eval_time: 4m, exp_alerts: [] }
      - alertname: SagaflowRunsStopped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, saga: order, reason: deadline, step: charge }
            exp_annotations:
              summary: "Runs of order stopped at charge as deadline: 3"
              runbook: docs/runbook.md#stopped-runs
      - alertname: SagaflowDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Dead letters: 2", runbook: docs/runbook.md#dead-letters }

  - name: commands and events wait with no consumer, until one comes
    interval: 1m
    input_series:
      - { series: 'sagaflow_queue_outstanding{queue="commands"}', values: 4x10 }
      - { series: 'sagaflow_queue_oldest_seconds{queue="commands"}', values: 0+60x10 }
      - { series: 'sagaflow_queue_consumers{queue="commands"}', values: 0x4 1x5 }
      - { series: 'sagaflow_queue_outstanding{queue="events"}', values: 0x10 }
      - { series: 'sagaflow_queue_ready{queue="events"}', values: 1x10 }
      - { series: 'sagaflow_queue_consumers{queue="events"}', values: 0x4 1x5 }
    alert_rule_test:
      - alertname: SagaflowNoConsumer
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, queue: commands }
            exp_annotations:
              summary: Work is waiting in commands and nothing is consuming it
              runbook: docs/runbook.md#no-consumer
          - exp_labels: { severity: critical, queue: events }
            exp_annotations:
              summary: Work is waiting in events and nothing is consuming it
              runbook: docs/runbook.md#no-consumer
      - { alertname: SagaflowNoConsumer, eval_time: 5m, exp_alerts: [] }
      - alertname: SagaflowOldCommands
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, queue: commands }
            exp_annotations:
              summary: A command in commands has had no outcome for 8m 0s
              runbook: docs/runbook.md#old-commands

  - name: a process is cut off, blocked or gone
    interval: 1m
    input_series:
      - { series: 'sagaflow_ready_seconds{instance="cut-off"}', values: 0 60 0x8 }
      - { series: 'sagaflow_ready_seconds{instance="blocked"}', values: 0 60x9 }
      - { series: 'up{job="sagaflow", instance="gone"}', values: 1 0x9 }
    alert_rule_test:
      - alertname: SagaflowNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: cut-off }
            exp_annotations: { summary: cut-off is not consuming, runbook: docs/runbook.md#not-ready }
          - exp_labels: { severity: critical, instance: blocked }
            exp_annotations: { summary: blocked is not consuming, runbook: docs/runbook.md#not-ready }
          - exp_labels: { severity: critical, job: sagaflow, instance: gone }
            exp_annotations: { summary: gone is not consuming, runbook: docs/runbook.md#not-ready }

  - name: a handler raises in a quarter of its calls
    interval: 1m
    input_series:
      - { series: 'sagaflow_handler_calls_total{step="pay.charge", role="action", ending="done"}', values: 0+30x10 }
      - { series: 'sagaflow_handler_calls_total{step="pay.charge", role="action", ending="raised"}', values: 0+10x10 }
    alert_rule_test:
      - alertname: SagaflowHandlerErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, step: pay.charge, role: action }
            exp_annotations:
              summary: 25% of calls of the action of pay.charge end in an error
              runbook: docs/runbook.md#handler-errors

  - name: the only orchestrator cannot read the servers, and then is gone
    interval: 1m
    input_series:
      - { series: 'sagaflow_site_up{instance="a"}', values: 0x3 stale }
    alert_rule_test:
      - alertname: SagaflowNoFigures
        eval_time: 2m
        exp_alerts: &no-figures
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No orchestrator reports the state of the runs and queues
              runbook: docs/runbook.md#no-figures
      - { alertname: SagaflowNoFigures, eval_time: 10m, exp_alerts: *no-figures }

  - name: the broker withholds the number of dead letters
    interval: 1m
    input_series:
      - { series: 'sagaflow_site_up{instance="a"}', values: 1x5 }
    alert_rule_test:
      - { alertname: SagaflowNoFigures, eval_time: 3m, exp_alerts: *no-figures }

  - name: the broker withholds the consumers of a queue with work
    interval: 1m
    input_series:
      - { series: 'sagaflow_site_up{instance="a"}', values: 1x5 }
      - { series: 'sagaflow_dead_letters{instance="a"}', values: 0x5 }
      - { series: 'sagaflow_queue_outstanding{instance="a", queue="hidden"}', values: 3x5 }
    alert_rule_test:
      - { alertname: SagaflowNoFigures, eval_time: 3m, exp_alerts: *no-figures }
      - { alertname: SagaflowNoConsumer, eval_time: 3m, exp_alerts: [] }

  - name: after a failover, one saga goes on and another waits for a participant
    interval: 1m
    input_series:
      - { series: 'sagaflow_saga_held{instance="a", saga="order"}', values: 1x5 }
      - { series: 'sagaflow_saga_held{instance="a", saga="refund"}', values: 1 0x4 }
    alert_rule_test:
      - alertname: SagaflowSagaHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, saga: order }
            exp_annotations:
              summary: order is held, because its database may have gone back in time
              runbook: docs/runbook.md#saga-held
