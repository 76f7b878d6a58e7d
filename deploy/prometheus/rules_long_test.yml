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
              status_page: ""
              runbook: docs/runbook.md#streamdriftlabelsstopped
      - {alertname: StreamdriftLabelsStopped, eval_time: 3d5h}

  - name: a holiday is not tested, which is no ticket unless that goes on for six hours after it
    interval: 30m
    input_series:
      - {series: 'streamdrift_expected{monitor="orders"}', values: 1+0x47 0+0x12}
      - {series: 'streamdrift_records_total{monitor="orders"}', values: 0+100x60}
      - {series: 'streamdrift_windows_total{monitor="orders"}', values: 7+0x60}
      - {series: 'streamdrift_info{monitor="orders",url="http://drift:9464"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: StreamdriftNotTesting, eval_time: 23h}
      - {alertname: StreamdriftNotTesting, eval_time: 29h}
      - alertname: StreamdriftNotTesting
        eval_time: 30h
        exp_alerts:
          - exp_labels: {monitor: orders, severity: warning}
            exp_annotations:
              summary: orders reads records but has tested no window for six hours.
              status_page: http://drift:9464/?monitor=orders
              runbook: http://drift:9464/runbook#streamdriftnottesting
