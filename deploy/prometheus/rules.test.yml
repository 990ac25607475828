# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a goal pages once for all replicas, and a verdict alone does not
    interval: 1m
    input_series:
      - series: robust_goal_verdict{instance="a", model="churn", goal="floor", verdict="violated"}
        values: 1x20
      - series: robust_goal_paging{instance="a", model="churn", goal="floor"}
        values: 0x9 1x10
      - series: robust_goal_paging{instance="b", model="churn", goal="floor"}
        values: 0x9 1x10
    alert_rule_test:
      - {eval_time: 9m, alertname: RobustGoalViolated, exp_alerts: []}
      - eval_time: 13m
        alertname: RobustGoalViolated
        exp_alerts:
          - exp_labels: {severity: critical, model: churn, goal: floor}
            exp_annotations:
              summary: "churn violates its goal floor, beyond chance"
              runbook: docs/runbook.md#robustgoalviolated

  - name: a page holds while the goal stays violated, and no longer
    interval: 1m
    input_series:
      - series: robust_goal_verdict{instance="a", model="churn", goal="floor", verdict="violated"}
        values: 1x19 0x10
      - series: robust_goal_paging{instance="a", model="churn", goal="floor"}
        values: 1x5 0x24
    alert_rule_test:
      - eval_time: 18m
        alertname: RobustGoalViolated
        exp_alerts:
          - exp_labels: {severity: critical, model: churn, goal: floor}
            exp_annotations:
              summary: "churn violates its goal floor, beyond chance"
              runbook: docs/runbook.md#robustgoalviolated
      - {eval_time: 21m, alertname: RobustGoalViolated, exp_alerts: []}

  - name: a harmful trial pages for a day
    interval: 1m
    input_series:
      - series: robust_trial_harmful{instance="a", model="churn", trial="v4"}
        values: 0x9 1x20
      - series: robust_trial_decided_timestamp_seconds{instance="a", model="churn", trial="v4"}
        values: _x10 600x20
      - series: robust_trial_harmful{instance="a", model="churn", trial="old"}
        values: 1x30
      - series: robust_trial_decided_timestamp_seconds{instance="a", model="churn", trial="old"}
        values: -90000x30
    alert_rule_test:
      - {eval_time: 5m, alertname: RobustTrialHarmful, exp_alerts: []}
      - eval_time: 11m
        alertname: RobustTrialHarmful
        exp_alerts:
          - exp_labels: {severity: critical, model: churn, trial: v4}
            exp_annotations:
              summary: "The candidate of trial v4 does harm: take it out of churn"
              runbook: docs/runbook.md#robusttrialharmful

  - name: an invalid trial warns
    interval: 1m
    input_series:
      - series: robust_trial_decision{instance="a", model="churn", trial="v4", decision="continue"}
        values: 1x9 0x10
      - series: robust_trial_decision{instance="a", model="churn", trial="v4", decision="invalid"}
        values: 0x9 1x10
    alert_rule_test:
      - {eval_time: 5m, alertname: RobustTrialInvalid, exp_alerts: []}
      - eval_time: 11m
        alertname: RobustTrialInvalid
        exp_alerts:
          - exp_labels: {severity: warning, model: churn, trial: v4}
            exp_annotations:
              summary: "Trial v4 of churn failed a check, and can show nothing"
              runbook: docs/runbook.md#robusttrialinvalid

  - name: drift only warns, and one warning replaces the other once harm is measured
    interval: 1m
    input_series:
      - series: robust_drift_active{instance="a", model="churn"}
        values: 0x9 1x30
      - series: robust_drift_performance{instance="a", model="churn", performance="fell"}
        values: 0x19 1x20
      - series: robust_drift_change_timestamp_seconds{instance="a", model="churn", signal="age", kind="input", segment="device", value="d17"}
        values: _x25 600x10
    alert_rule_test:
      - {eval_time: 9m, alertname: RobustDrift, exp_alerts: []}
      - eval_time: 17m
        alertname: RobustDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "The data of churn has changed, with no harm measured"
              runbook: docs/runbook.md#robustdrift
      - {eval_time: 17m, alertname: RobustDriftWithHarm, exp_alerts: []}
      - {eval_time: 30m, alertname: RobustDrift, exp_alerts: []}
      - eval_time: 30m
        alertname: RobustDriftWithHarm
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "The data of churn has changed, and its performance fell; device d17"
              runbook: docs/runbook.md#robustdriftwithharm

  - name: an acknowledged episode is quiet, hides no other, and alerts again once it is worse
    interval: 1m
    input_series:
      - series: robust_drift_active{instance="a", model="churn"}
        values: 1x40
      - series: robust_drift_performance{instance="a", model="churn", performance="fell"}
        values: 1x40
      - series: robust_drift_unacknowledged{instance="a", model="churn", performance="fell"}
        values: 0x29 1x10
      - series: robust_drift_unacknowledged{instance="a", model="churn", performance="held"}
        values: 0x14 1x25
    alert_rule_test:
      - {eval_time: 12m, alertname: RobustDrift, exp_alerts: []}
      - {eval_time: 12m, alertname: RobustDriftWithHarm, exp_alerts: []}
      - eval_time: 25m
        alertname: RobustDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "The data of churn has changed, with no harm measured"
              runbook: docs/runbook.md#robustdrift
      - {eval_time: 25m, alertname: RobustDriftWithHarm, exp_alerts: []}
      - {eval_time: 38m, alertname: RobustDrift, exp_alerts: []}
      - eval_time: 38m
        alertname: RobustDriftWithHarm
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "The data of churn has changed, and its performance fell"
              runbook: docs/runbook.md#robustdriftwithharm

  - name: a receiver fails briefly, and then for good, which is one alert for all models
    interval: 1m
    input_series:
      - series: robust_notify_failing{instance="a", model="churn", receiver="1 (slack)"}
        values: 1x4 0x4 1x20
      - series: robust_notify_failing{instance="b", model="fraud", receiver="1 (slack)"}
        values: 0x9 1x20
    alert_rule_test:
      - {eval_time: 12m, alertname: RobustNotifyFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: RobustNotifyFailing
        exp_alerts:
          - exp_labels: {severity: warning, receiver: 1 (slack)}
            exp_annotations:
              summary: "Notifications do not reach receiver 1 (slack)"
              runbook: docs/runbook.md#robustnotifyfailing

  - name: labels stop, and then traffic does
    interval: 1m
    input_series:
      - series: robust_silent{instance="a", model="churn", stream="labels"}
        values: 0x9 1x30
      - series: robust_silent{instance="a", model="churn", stream="traffic"}
        values: 0x19 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: RobustLabelsStopped, exp_alerts: []}
      - eval_time: 17m
        alertname: RobustLabelsStopped
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "No labels for churn have come for much longer than usual"
              runbook: docs/runbook.md#robustlabelsstopped
      - {eval_time: 17m, alertname: RobustModelSilent, exp_alerts: []}
      - {eval_time: 30m, alertname: RobustLabelsStopped, exp_alerts: []}
      - eval_time: 30m
        alertname: RobustModelSilent
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "No predictions of churn have come for much longer than usual"
              runbook: docs/runbook.md#robustmodelsilent

  - name: the only agent goes down, and so does a target that is no agent
    interval: 1m
    input_series:
      - series: robust_interval_seconds{instance="a", job="agents"}
        values: 30x9 stale
      - series: robust_results_current{instance="a", job="agents", model="churn"}
        values: 1x9 stale
      - series: up{instance="a", job="agents"}
        values: 1x9 0x30
      - series: up{instance="a", job="web"}
        values: 1x9 0x30
    alert_rule_test:
      - {eval_time: 12m, alertname: RobustAgentAbsent, exp_alerts: []}
      - {eval_time: 12m, alertname: RobustAgentDown, exp_alerts: []}
      - eval_time: 20m
        alertname: RobustAgentAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Prometheus reaches no robust-agent, so no model is watched"
              runbook: docs/runbook.md#robustagentabsent
      - eval_time: 20m
        alertname: RobustAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, job: agents, instance: a}
            exp_annotations:
              summary: "The robust-agent at a does not answer"
              runbook: docs/runbook.md#robustagentdown
      - {eval_time: 30m, alertname: RobustModelGone, exp_alerts: []}

  - name: one model's pod is replaced, and another's is not
    interval: 1m
    input_series:
      - series: robust_results_current{instance="a", model="price"}
        values: 1x9 stale
      - series: robust_results_current{instance="b", model="price"}
        values: _x12 1x30
      - series: robust_interval_seconds{instance="b"}
        values: 30x40
      - series: robust_results_current{instance="c", model="churn"}
        values: 1x24 stale
    alert_rule_test:
      - {eval_time: 24m, alertname: RobustModelGone, exp_alerts: []}
      - eval_time: 38m
        alertname: RobustModelGone
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "No agent reports on churn any more"
              runbook: docs/runbook.md#robustmodelgone

  - name: results are stale only if no replica has current ones
    interval: 1m
    input_series:
      - series: robust_results_current{instance="a", model="churn"}
        values: 0x30
      - series: robust_results_current{instance="b", model="churn"}
        values: 1x14 0x15
    alert_rule_test:
      - {eval_time: 14m, alertname: RobustResultsStale, exp_alerts: []}
      - eval_time: 25m
        alertname: RobustResultsStale
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "churn has no current results, so its goals cannot page"
              runbook: docs/runbook.md#robustresultsstale

  - name: the database restarts, and later stays away
    interval: 1m
    input_series:
      - series: robust_database_up{instance="a"}
        values: 1 0 1x7 0x10
    alert_rule_test:
      - {eval_time: 1m, alertname: RobustDatabaseDown, exp_alerts: []}
      - eval_time: 15m
        alertname: RobustDatabaseDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The robust-agent at a cannot use its database"
              runbook: docs/runbook.md#robustdatabasedown

  - name: one agent's configuration is mended at once, and another's is not
    interval: 1m
    input_series:
      - series: robust_reload_failed{instance="a"}
        values: 0 1x20
      - series: robust_reload_failed{instance="b"}
        values: 0 1 1 0x18
    alert_rule_test:
      - {eval_time: 2m, alertname: RobustReloadFailed, exp_alerts: []}
      - eval_time: 10m
        alertname: RobustReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The robust-agent at a refused its new configuration, and runs the old one"
              runbook: docs/runbook.md#robustreloadfailed

  - name: one agent keeps an old configuration, and another is soon replaced
    interval: 5m
    input_series:
      - series: robust_superseded_models{instance="a"}
        values: 1x12
      - series: robust_superseded_models{instance="b"}
        values: 1 1 0x10
    alert_rule_test:
      - {eval_time: 10m, alertname: RobustConfigurationsDiffer, exp_alerts: []}
      - eval_time: 40m
        alertname: RobustConfigurationsDiffer
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The configuration of the robust-agent at a is not the one in force"
              runbook: docs/runbook.md#robustconfigurationsdiffer

  - name: one disk has a day left, and another a month
    interval: 5m
    input_series:
      - series: robust_database_free_bytes{instance="a"}
        values: 288000-1000x100
      - series: robust_database_free_bytes{instance="b"}
        values: 8640000-1000x100
    alert_rule_test:
      - {eval_time: 1h, alertname: RobustDiskFilling, exp_alerts: []}
      - eval_time: 7h
        alertname: RobustDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The disk of the robust-agent at a will be full within three days"
              runbook: docs/runbook.md#robustdiskfilling

  - name: a job fails for a while, and later for good
    interval: 1m
    input_series:
      - series: robust_job_failing{instance="a", model="churn", job_name="pull"}
        values: 1x4 0x4 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: RobustJobFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: RobustJobFailing
        exp_alerts:
          - exp_labels: {severity: warning, model: churn, job_name: pull}
            exp_annotations:
              summary: "The pull job of churn keeps failing"
              runbook: docs/runbook.md#robustjobfailing

  - name: the backlog turns over, and then sticks
    interval: 1m
    input_series:
      - series: robust_interval_seconds{instance="a"}
        values: 30x60
      - series: robust_backlog_oldest_timestamp_seconds{instance="a", model="churn"}
        values: 0+60x29 1800x30
    alert_rule_test:
      - {eval_time: 29m, alertname: RobustBacklog, exp_alerts: []}
      - eval_time: 55m
        alertname: RobustBacklog
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "The figures of churn lag behind its stored records"
              runbook: docs/runbook.md#robustbacklog

  - name: a few records are set aside, and then many
    interval: 1m
    input_series:
      - series: robust_predictions_total{instance="a", model="churn"}
        values: 0+1000x60
      - series: robust_outcomes_total{instance="a", model="churn"}
        values: 0x60
      - series: robust_rejected_records{instance="a", model="churn"}
        values: 0+1x29 30+200x30
    alert_rule_test:
      - {eval_time: 29m, alertname: RobustRecordsRejected, exp_alerts: []}
      - eval_time: 55m
        alertname: RobustRecordsRejected
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "More than 1% of the last hour's records for churn were set aside"
              runbook: docs/runbook.md#robustrecordsrejected

  - name: old drops are quiet, and new ones are not
    interval: 1m
    input_series:
      - series: robust_collector_dropped_total{instance="a", model="churn", reason="queue_full"}
        values: 7x19 9x10
    alert_rule_test:
      - {eval_time: 19m, alertname: RobustCollectorsDropping, exp_alerts: []}
      - eval_time: 22m
        alertname: RobustCollectorsDropping
        exp_alerts:
          - exp_labels: {severity: warning, model: churn, reason: queue_full}
            exp_annotations:
              summary: "Collectors of churn have lost records: queue_full"
              runbook: docs/runbook.md#robustcollectorsdropping

  - name: one stray post is refused, and then every one
    interval: 1m
    input_series:
      - series: robust_http_requests_total{instance="a", route="/v1/models/{model}/kserve", code="200"}
        values: 0+50x60
      - series: robust_http_requests_total{instance="a", route="/v1/models/{model}/kserve", code="400"}
        values: 0 1x28 1+5x30
    alert_rule_test:
      - {eval_time: 9m, alertname: RobustPostsRefused, exp_alerts: []}
      - {eval_time: 20m, alertname: RobustPostsRefused, exp_alerts: []}
      - eval_time: 55m
        alertname: RobustPostsRefused
        exp_alerts:
          - exp_labels: {severity: warning, route: "/v1/models/{model}/kserve", code: "400"}
            exp_annotations:
              summary: "Posts to /v1/models/{model}/kserve keep being answered with 400"
              runbook: docs/runbook.md#robustpostsrefused
