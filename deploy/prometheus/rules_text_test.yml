# promtool test rules rules_text_test.yml
# What alerts say, where they link, and how answers end or hold them.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  # Replica a is away from minute 2 on. Replica b is back by minute 4 with the same break, which is accepted at minute 6.
  - name: a break's alert has figures and links of one replica, keeps them while that is away, and ends when accepted
    interval: 1m
    input_series:
      - {series: 'streamdrift_info{monitor="a&b c",instance="a",url="https://ops.example/a"}', values: 1 1 stale}
      - {series: 'streamdrift_breaks_open{monitor="a&b c",instance="a"}', values: 0 1 stale}
      - {series: 'streamdrift_break{monitor="a&b c",instance="a",break="a1",column="amount",kind="distribution"}', values: _ 1 stale}
      - {series: 'streamdrift_break_harm{monitor="a&b c",instance="a",break="a1",column="amount",kind="distribution",verdict="likely_benign"}', values: _ 1 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="short",part="00",words="median "}', values: _ 0 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="short",part="01",words=", against "}', values: _ 2390 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="short",part="02"}', values: _ 24 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="long",part="00",words="{{ . }} \"x\": from "}', values: _ 0 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="long",part="01",words=" to "}', values: _ -1234567890.5 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="a",break="a1",form="long",part="02",words="%."}', values: _ 0.12345 stale}
      - {series: 'streamdrift_info{monitor="a&b c",instance="b",url="https://ops.example/b"}', values: _x4 1+0x5}
      - {series: 'streamdrift_breaks_open{monitor="a&b c",instance="b"}', values: _x4 1 1 0+0x3}
      - {series: 'streamdrift_break{monitor="a&b c",instance="b",break="b1",column="amount",kind="distribution"}', values: _x4 1 1 stale}
      - {series: 'streamdrift_sentence{monitor="a&b c",instance="b",break="b1",form="long",part="00",words="amount: changed."}', values: _x4 0 0 stale}
    alert_rule_test:
      - {alertname: StreamdriftBreak, eval_time: 0m}
      - alertname: StreamdriftBreak
        eval_time: 1m
        exp_alerts: &of_a
          - exp_labels: &amount {monitor: a&b c, column: amount, kind: distribution, severity: critical}
            exp_annotations:
              summary: "Break in a&b c: amount (distribution), median 2,390, against 24"
              description: >-
                {{ . }} "x": from -1,234,567,890.5 to 0.12345%. Its verdict so far is likely benign.
                If it is the new normal, accept break a1.
              status_page: https://ops.example/a/?monitor=a%26b+c#break-a1
              runbook: https://ops.example/a/runbook#streamdriftbreak
      - {alertname: StreamdriftBreak, eval_time: 3m, exp_alerts: *of_a}
      - alertname: StreamdriftBreak
        eval_time: 5m
        exp_alerts:
          - exp_labels: *amount
            exp_annotations:
              summary: "Break in a&b c: amount (distribution)"
              description: "amount: changed. If it is the new normal, accept break b1."
              status_page: https://ops.example/b/?monitor=a%26b+c#break-b1
              runbook: https://ops.example/b/runbook#streamdriftbreak
      # The replica that died does not keep it open.
      - {alertname: StreamdriftBreak, eval_time: 6m}
    promql_expr_test:
      - expr: sum(ALERTS_FOR_STATE{alertname="StreamdriftBreak"})
        eval_time: 5m
        exp_samples: [{labels: '{}', value: 60}]

  # The monitor is away at minute 2, and the incident is accepted at minute 4.
  - name: the alerts of an incident tell of its columns, the latest first, also while the monitor is away
    interval: 1m
    input_series:
      - {series: 'streamdrift_info{monitor="orders",url="http://drift:9464"}', values: 1 1 stale 1 1}
      - {series: 'streamdrift_drift{monitor="orders"}', values: 1 1 stale 1 0}
      - {series: 'streamdrift_incident_faults{monitor="orders"}', values: 1 2 stale 2 0}
      - {series: 'streamdrift_harm{monitor="orders",verdict="harmful"}', values: 0 1 stale 1 0}
      - {series: 'streamdrift_signal_drift{monitor="orders",column="amount"}', values: 1 1 stale 1 0}
      - {series: 'streamdrift_signal_effect{monitor="orders",column="amount"}', values: 0.5 0.5 stale 0.5}
      - {series: 'streamdrift_signal_drift{monitor="orders",column="city"}', values: 0 1 stale 1 0}
      - {series: 'streamdrift_signal_effect{monitor="orders",column="city"}', values: 0.1 0.1 stale 0.1}
      - {series: 'streamdrift_sentence{monitor="orders",column="amount",form="long",part="00",words="amount: median "}', values: 0 0 stale 0 stale}
      - {series: 'streamdrift_sentence{monitor="orders",column="amount",form="long",part="01",words="."}', values: 31 31 stale 31 stale}
      - {series: 'streamdrift_sentence{monitor="orders",column="amount",break="a1",form="long",part="00",words="Of a break."}', values: 0 0 stale}
      - {series: 'streamdrift_sentence{monitor="orders",column="city",form="long",part="00",words="city: new levels."}', values: _ 0 stale 0 stale}
      - {series: 'streamdrift_sentence{monitor="orders",form="overall",part="00",words="It began at noon."}', values: 0 0 stale 0 stale}
    alert_rule_test:
      - alertname: StreamdriftDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {monitor: orders, fault: "1", severity: critical}
            exp_annotations:
              summary: "Drift in orders: amount, city"
              description: &incident >-
                The records differ from the reference. amount: median 31. city: new levels. It began at noon.
                Its verdict so far is harmful.
              status_page: http://drift:9464/?monitor=orders#incident
              runbook: http://drift:9464/runbook#streamdriftdrift
          - exp_labels: {monitor: orders, fault: "2", severity: critical}
            exp_annotations:
              summary: "A further change in orders: amount, city"
              description: >-
                The records differ from the reference. The latest column to change is city. city: new levels.
                amount: median 31. It began at noon. Its verdict so far is harmful.
              status_page: http://drift:9464/?monitor=orders#incident
              runbook: http://drift:9464/runbook#streamdriftdrift
      - alertname: StreamdriftHarmfulDrift
        eval_time: 2m
        exp_alerts:
          - exp_labels: {monitor: orders, severity: critical}
            exp_annotations:
              summary: The drift in orders is likely to harm the model.
              description: *incident
              status_page: http://drift:9464/?monitor=orders#incident
              runbook: http://drift:9464/runbook#streamdriftharmfuldrift
      - {alertname: StreamdriftDrift, eval_time: 4m}
      - {alertname: StreamdriftHarmfulDrift, eval_time: 4m}

  - name: an incident of no single column has its sentence too
    interval: 1m
    input_series:
      - {series: 'streamdrift_drift{monitor="orders"}', values: "1"}
      - {series: 'streamdrift_incident_faults{monitor="orders"}', values: "1"}
      - {series: 'streamdrift_sentence{monitor="orders",form="long",part="00",words="records: a and b have parted."}', values: "0"}
      - {series: 'streamdrift_sentence{monitor="orders",form="overall",part="00",words="It began at noon."}', values: "0"}
    alert_rule_test:
      - alertname: StreamdriftDrift
        eval_time: 0m
        exp_alerts:
          - exp_labels: {monitor: orders, fault: "1", severity: critical}
            exp_annotations:
              summary: "Drift in orders: the columns taken together"
              description: "The records differ from the reference. records: a and b have parted. It began at noon."
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift

  - name: a dead monitor's alert links to the runbook of one that runs, and to no page of its own
    interval: 1m
    input_series:
      - {series: 'streamdrift_monitor_failed{monitor="gone"}', values: 0 stale}
      - {series: 'streamdrift_info{monitor="gone",url="http://gone:9464"}', values: 1 stale}
      - {series: 'streamdrift_info{monitor="other",url="http://other:9464"}', values: 1+0x6 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="StreamdriftMonitorDown",alertstate="firing"})', eval_time: 5m}
    alert_rule_test:
      - alertname: StreamdriftMonitorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: &gone {monitor: gone, severity: critical}
            exp_annotations:
              summary: &none No replica of gone is running, so drift would go unseen.
              description: &steps >-
                The end of the process's log gives the cause. Exit status 2 means wrong settings, which
                `streamdrift check CONFIG.yaml` lists; 3 means that input, the disk or a service failed. Mend that and start it
                again, or send SIGHUP if its process runs on with other monitors. With --state it goes on where it stopped.
                If it was removed on purpose, silence this for a day.
              runbook: http://other:9464/runbook#streamdriftmonitordown
      - alertname: StreamdriftMonitorDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: *gone
            exp_annotations: {summary: *none, description: *steps, runbook: "docs/runbook.md#streamdriftmonitordown"}

  # The period lasts from minute 2 to minute 30, and the monitor restarts in it. The stream stops at the start.
  - name: an expected period holds back what is about the data, and not what is about the monitor
    interval: 1m
    input_series:
      - {series: 'streamdrift_expected{monitor="orders"}', values: 0 0 1+0x17 stale _ 1+0x7 0+0x20}
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="orders"}', values: 0+0x50}
      - {series: 'streamdrift_source_up{monitor="orders"}', values: 0+0x29 1+0x20}
      - {series: 'streamdrift_break{monitor="orders",break="a1",column="amount",kind="stuck"}', values: _x3 1+0x50}
      - {series: 'streamdrift_drift{monitor="orders"}', values: 1+0x50}
      - {series: 'streamdrift_incident_faults{monitor="orders"}', values: 1 1 1 2+0x50}
      - {series: 'streamdrift_harm{monitor="orders",verdict="harmful"}', values: 0 0 0 1+0x50}
      - {series: 'streamdrift_expected{monitor="harmed"}', values: 0 0 1+0x27 stale}
      - {series: 'streamdrift_harm{monitor="harmed",verdict="harmful"}', values: 1+0x29 0}
    promql_expr_test:
      # The alerts of an incident that had fired before it stay.
      - expr: &firing count by (alertname, monitor, fault) (ALERTS{alertstate="firing",alertname!="StreamdriftAbsent"})
        eval_time: 21m
        exp_samples: &during
          - {labels: '{alertname="StreamdriftSourceDown",monitor="orders"}', value: 1}
          - &first {labels: '{alertname="StreamdriftDrift",monitor="orders",fault="1"}', value: 1}
          - {labels: '{alertname="StreamdriftHarmfulDrift",monitor="harmed"}', value: 1}
      - {expr: *firing, eval_time: 29m, exp_samples: *during}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - *first
          - {labels: '{alertname="StreamdriftDrift",monitor="orders",fault="2"}', value: 1}
          - {labels: '{alertname="StreamdriftHarmfulDrift",monitor="orders"}', value: 1}
          - {labels: '{alertname="StreamdriftBreak",monitor="orders"}', value: 1}
      - {expr: &silent 'count(ALERTS{alertname="StreamdriftStreamSilent"})', eval_time: 43m}
      - {expr: *silent, eval_time: 45m, exp_samples: [{labels: '{}', value: 1}]}
