# Only `severity: critical` is meant to wake someone. docs/runbook.md has an entry for each alert.
# `without (instance, pod)` makes one alert of the agents that share a database, and keeps your other labels.
groups:
  - name: robust-agent-models
    rules:
      # It holds while the verdict does, so that a goal on the edge of paging does not page again and again.
      - alert: RobustGoalViolated
        expr: |
          max without (instance, pod) (robust_goal_paging) == 1
          or (
            max without (instance, pod) (max_over_time(robust_goal_paging[1d])) == 1
            and max without (instance, pod, verdict) (robust_goal_verdict{verdict="violated"}) == 1
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} violates its goal {{ $labels.goal }}, beyond chance"
          runbook: docs/runbook.md#robustgoalviolated

      # A decision is final, so it would otherwise page for as long as the trial is exported.
      - alert: RobustTrialHarmful
        expr: |
          max without (instance, pod) (robust_trial_harmful) == 1
          unless time() - max without (instance, pod) (robust_trial_decided_timestamp_seconds) > 86400
        labels: {severity: critical}
        annotations:
          summary: "The candidate of trial {{ $labels.trial }} does harm: take it out of {{ $labels.model }}"
          runbook: docs/runbook.md#robusttrialharmful

      - alert: RobustTrialInvalid
        expr: |
          max without (instance, pod, decision) (robust_trial_decision{decision="invalid"}) == 1
          unless time() - max without (instance, pod) (robust_trial_decided_timestamp_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: "Trial {{ $labels.trial }} of {{ $labels.model }} failed a check, and can show nothing"
          runbook: docs/runbook.md#robusttrialinvalid

      - alert: RobustDriftWithHarm
        expr: |
          max without (instance, pod, performance) (robust_drift_performance{performance="fell"}) == 1
          unless max without (instance, pod, performance) (robust_drift_unacknowledged{performance="fell"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The data of {{ $labels.model }} has changed, and its performance fell
            {{- range printf `count by (segment, value) (robust_drift_change_timestamp_seconds{model=%q, segment!=""})` $labels.model | query | sortByLabel "value" }}; {{ .Labels.segment }} {{ .Labels.value }}{{ end }}
          runbook: docs/runbook.md#robustdriftwithharm

      - alert: RobustDrift
        expr: |
          max without (instance, pod) (robust_drift_active) == 1
          unless max without (instance, pod, performance) (robust_drift_unacknowledged) == 0
          unless (
            max without (instance, pod, performance) (robust_drift_performance{performance="fell"}) == 1
            unless max without (instance, pod, performance) (robust_drift_unacknowledged{performance="fell"}) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The data of {{ $labels.model }} has changed, with no harm measured
            {{- range printf `count by (segment, value) (robust_drift_change_timestamp_seconds{model=%q, segment!=""})` $labels.model | query | sortByLabel "value" }}; {{ .Labels.segment }} {{ .Labels.value }}{{ end }}
          runbook: docs/runbook.md#robustdrift

      - alert: RobustModelSilent
        expr: max without (instance, pod, stream) (robust_silent{stream="traffic"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No predictions of {{ $labels.model }} have come for much longer than usual"
          runbook: docs/runbook.md#robustmodelsilent

      - alert: RobustLabelsStopped
        expr: |
          max without (instance, pod, stream) (robust_silent{stream="labels"}) == 1
          unless max without (instance, pod, stream) (robust_silent{stream="traffic"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No labels for {{ $labels.model }} have come for much longer than usual"
          runbook: docs/runbook.md#robustlabelsstopped

  - name: robust-agent-health
    rules:
      - alert: RobustAgentAbsent
        expr: absent(robust_interval_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus reaches no robust-agent, so no model is watched
          runbook: docs/runbook.md#robustagentabsent

      # Knows an agent by what it once exported, so that your scrape job can have any name.
      - alert: RobustAgentDown
        expr: up == 0 and on (job, instance) last_over_time(robust_interval_seconds[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The robust-agent at {{ $labels.instance }} does not answer"
          runbook: docs/runbook.md#robustagentdown

      - alert: RobustModelGone
        expr: |
          max without (instance, pod) (last_over_time(robust_results_current[2h]))
          unless max without (instance, pod) (robust_results_current)
          and on () robust_interval_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No agent reports on {{ $labels.model }} any more"
          runbook: docs/runbook.md#robustmodelgone

      - alert: RobustResultsStale
        expr: max without (instance, pod) (robust_results_current) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has no current results, so its goals cannot page"
          runbook: docs/runbook.md#robustresultsstale

      - alert: RobustDatabaseDown
        expr: robust_database_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The robust-agent at {{ $labels.instance }} cannot use its database"
          runbook: docs/runbook.md#robustdatabasedown

      - alert: RobustReloadFailed
        expr: robust_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The robust-agent at {{ $labels.instance }} refused its new configuration, and runs the old one"
          runbook: docs/runbook.md#robustreloadfailed

      - alert: RobustConfigurationsDiffer
        expr: robust_superseded_models > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The configuration of the robust-agent at {{ $labels.instance }} is not the one in force"
          runbook: docs/runbook.md#robustconfigurationsdiffer

      - alert: RobustDiskFilling
        expr: predict_linear(robust_database_free_bytes[6h], 3 * 86400) < 0 and robust_database_free_bytes offset 1h
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The disk of the robust-agent at {{ $labels.instance }} will be full within three days"
          runbook: docs/runbook.md#robustdiskfilling

      - alert: RobustJobFailing
        expr: max without (instance, pod) (robust_job_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.job_name }} job of {{ $labels.model }} keeps failing"
          runbook: docs/runbook.md#robustjobfailing

      - alert: RobustNotifyFailing
        expr: max without (instance, pod, model) (robust_notify_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Notifications do not reach receiver {{ $labels.receiver }}"
          runbook: docs/runbook.md#robustnotifyfailing

      - alert: RobustBacklog
        expr: |
          time() - min without (instance, pod) (robust_backlog_oldest_timestamp_seconds)
          > ignoring (model) group_left () (600 + 2 * max without (instance, pod) (robust_interval_seconds))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The figures of {{ $labels.model }} lag behind its stored records"
          runbook: docs/runbook.md#robustbacklog

      - alert: RobustRecordsRejected
        expr: |
          max without (instance, pod) (delta(robust_rejected_records[1h])) > 0.01 * max without (instance, pod) (
            increase(robust_predictions_total[1h]) + increase(robust_outcomes_total[1h])
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the last hour's records for {{ $labels.model }} were set aside"
          runbook: docs/runbook.md#robustrecordsrejected

      - alert: RobustCollectorsDropping
        expr: max without (instance, pod) (increase(robust_collector_dropped_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Collectors of {{ $labels.model }} have lost records: {{ $labels.reason }}"
          runbook: docs/runbook.md#robustcollectorsdropping

      # One stray request stays in the range for 10 minutes, which is less than `for`.
      - alert: RobustPostsRefused
        expr: |
          sum without (instance, pod) (
            increase(robust_http_requests_total{route=~"/v1/models/.+", code!="200"}[10m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Posts to {{ $labels.route }} keep being answered with {{ $labels.code }}"
          runbook: docs/runbook.md#robustpostsrefused
