# Prometheus alert rules. They expect a scrape job for each namespace, with a name that starts with "sagaflow".
# Every orchestrator reports the same figures for its namespace, so the rules take their maximum.
groups:
  - name: sagaflow
    rules:
      - alert: SagaflowRunsStopped
        expr: max by (job, saga, reason, step) (sagaflow_live_runs{status="stopped"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Runs of {{ $labels.saga }} stopped at {{ $labels.step }} as {{ $labels.reason }}: {{ $value }}"
          runbook: docs/runbook.md#stopped-runs

      - alert: SagaflowSagaHeld
        expr: max by (job, saga) (sagaflow_saga_held) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.saga }} is held, because its database may have gone back in time"
          runbook: docs/runbook.md#saga-held

      - alert: SagaflowNoConsumer
        expr: >
          (max by (job, queue) (sagaflow_queue_outstanding) > 0 or max by (job, queue) (sagaflow_queue_ready) > 0)
          and max by (job, queue) (sagaflow_queue_consumers) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Work is waiting in {{ $labels.queue }} and nothing is consuming it"
          runbook: docs/runbook.md#no-consumer

      # It fires at 7 minutes, which leaves 8 before the default deadline stops the run.
      - alert: SagaflowOldCommands
        expr: max by (job, queue) (sagaflow_queue_oldest_seconds) > 300
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A command in {{ $labels.queue }} has had no outcome for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#old-commands

      - alert: SagaflowDeadLetters
        expr: max by (job) (sagaflow_dead_letters) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead letters: {{ $value }}"
          runbook: docs/runbook.md#dead-letters

      # The gauge is 0 while a process is not consuming, and stands still while its event loop is blocked.
      - alert: SagaflowNotReady
        expr: timestamp(sagaflow_ready_seconds) - sagaflow_ready_seconds > 5 or up{job=~"sagaflow.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not consuming"
          runbook: docs/runbook.md#not-ready

      # Failed and TryAgain are a handler's own answers, so they are not errors.
      - alert: SagaflowHandlerErrors
        expr: >
          sum by (job, step, role) (rate(sagaflow_handler_calls_total{ending=~"raised|bad_input|bad_result|escaped"}[5m]))
          / sum by (job, step, role) (rate(sagaflow_handler_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls of the {{ $labels.role }} of {{ $labels.step }} end in an error"
          runbook: docs/runbook.md#handler-errors

      # Without these figures, the first five rules are silent. Those that the broker withholds are absent.
      - alert: SagaflowNoFigures
        expr: >
          max by (job) (sagaflow_site_up) == 0 or absent(sagaflow_site_up)
          or (max by (job) (sagaflow_site_up) unless max by (job) (sagaflow_dead_letters))
          or count by (job) (sagaflow_queue_outstanding > 0 unless on (job, queue) sagaflow_queue_consumers)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No orchestrator reports the state of the runs and queues
          runbook: docs/runbook.md#no-figures
