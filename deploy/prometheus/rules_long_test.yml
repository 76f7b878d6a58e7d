# promtool test rules rules_long_test.yml
# Deadlines of days, in steps of an hour, since promtool evaluates every rule at every step.
rule_files: [rules.yml]
evaluation_interval: 1h
tests:
  - name: labels that stop are a ticket until they come again, and late ones, none at all or a silent stream are not
    interval: 1h
    input_series:
      - {series: 'streamdrift_records_total{monitor="stopped"}', values: 1000+10x80}
      - {series: 'streamdrift_windows_total{monitor="stopped"}', values: 0+1x80}
      - {series: 'streamdrift_label_lag_records{monitor="stopped"}', values: 0 0+10x75 0}
      - {series: 'streamdrift_records_total{monitor="late"}', values: 90000+10x80}
      - {series: 'streamdrift_windows_total{monitor="late"}', values: 0+1x80}
      - {series: 'streamdrift_label_lag_records{monitor="late"}', values: 80000+0x80}
      - {series: 'streamdrift_records_total{monitor="none"}', values: 1000+10x80}
      - {series: 'streamdrift_windows_total{monitor="none"}', values: 0+1x80}
      - {series: 'streamdrift_records_total{monitor="silent"}', values: 1000+0x80}
      - {series: 'streamdrift_windows_total{monitor="silent"}', values: 9+0x80}
      - {series: 'streamdrift_label_lag_records{monitor="silent"}', values: 5+0x80}
    alert_rule_test:
      - {alertname: StreamdriftLabelsStopped, eval_time: 3d}
      - alertname: StreamdriftLabelsStopped
        eval_time: 3d1h
        exp_alerts:
          - exp_labels: {monitor: stopped, severity: warning}
            exp_annotations:
              summary: stopped has had no labels to measure newer records by for three days.
              runbook: docs/runbook.md#streamdriftlabelsstopped
      - {alertname: StreamdriftLabelsStopped, eval_time: 3d5h}
