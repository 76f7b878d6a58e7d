# promtool test rules rules_test.yml
# Each test shows silence just before the deadline, and the alert at it.
# These monitors have no sentences or address, as those of an older version have not. rules_text_test.yml has the others.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: two replicas make one break alert, whatever their ids, and it resolves as soon as the break closes
    interval: 1m
    input_series:
      - {series: 'streamdrift_breaks_open{monitor="orders",instance="a"}', values: 0 0 1 1 0 0 stale}
      - {series: 'streamdrift_breaks_open{monitor="orders",instance="b"}', values: 0 0 1 1 0 0 stale}
      - {series: 'streamdrift_break{monitor="orders",instance="a",break="a1",column="{{ . }} \"x\"",kind="missing"}', values: _ _ 1 1 stale}
      - {series: 'streamdrift_break{monitor="orders",instance="b",break="b1",column="{{ . }} \"x\"",kind="missing"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - {alertname: StreamdriftBreak, eval_time: 1m}
      - alertname: StreamdriftBreak
        eval_time: 2m
        exp_alerts:
          - exp_labels: {monitor: orders, column: '{{ . }} "x"', kind: missing, severity: critical}
            exp_annotations:
              summary: 'Break in orders: {{ . }} "x" (missing)'
              description: &a1 >-
                The records differ sharply from the stream's own recent past.
                The status page shows what changed and since when, under break a1.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - {alertname: StreamdriftBreak, eval_time: 4m}
      # A restart just after the break does not bring it back.
      - {alertname: StreamdriftBreak, eval_time: 7m}

  - name: a break outlasts a restart, also beside a replica that does not see it, but not its monitor
    interval: 1m
    input_series:
      - {series: 'streamdrift_breaks_open{monitor="orders",instance="a"}', values: 1 stale _ _ _ _ _ _ _ 1 stale}
      - {series: 'streamdrift_breaks_open{monitor="orders",instance="new"}', values: 0+0x30}
      - {series: 'streamdrift_break{monitor="orders",instance="a",break="a1",kind="duplicates"}', values: 1 stale _ _ _ _ _ _ _ 1 stale}
    alert_rule_test:
      - alertname: StreamdriftBreak
        eval_time: 8m
        exp_alerts: &away
          - exp_labels: {monitor: orders, kind: duplicates, severity: critical}
            exp_annotations:
              summary: "Break in orders: repeated records (duplicates)"
              description: *a1
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - {alertname: StreamdriftBreak, eval_time: 18m, exp_alerts: *away}
      - {alertname: StreamdriftBreak, eval_time: 20m}

  - name: each break is an alert of its own, and ends on its own
    interval: 1m
    input_series:
      - {series: 'streamdrift_breaks_open{namespace="shop",monitor="orders"}', values: 1 2 1}
      - {series: 'streamdrift_break{namespace="shop",monitor="orders",break="a1",column="amount",kind="distribution"}', values: 1 1 stale}
      - {series: 'streamdrift_break{namespace="shop",monitor="orders",break="a2",kind="volume"}', values: _ 1 1}
    alert_rule_test:
      - alertname: StreamdriftBreak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: shop, monitor: orders, column: amount, kind: distribution, severity: critical}
            exp_annotations:
              summary: "Break in orders: amount (distribution)"
              description: *a1
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
          - &volume
            exp_labels: {namespace: shop, monitor: orders, kind: volume, severity: critical}
            exp_annotations:
              summary: "Break in orders: the number of records (volume)"
              description: >-
                The records differ sharply from the stream's own recent past.
                The status page shows what changed and since when, under break a2.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - {alertname: StreamdriftBreak, eval_time: 2m, exp_alerts: [*volume]}

  - name: a break's alert tells its verdict, harmful if any replica says so, and stays the same alert
    interval: 1m
    input_series:
      - {series: 'streamdrift_break{monitor="orders",instance="a",break="a1",column="amount",kind="stuck"}', values: 1 1 1}
      - {series: 'streamdrift_break_harm{monitor="orders",instance="a",break="a1",column="amount",kind="stuck",verdict="unknown"}', values: 1 1 1}
      - {series: 'streamdrift_break_harm{monitor="orders",instance="b",break="b1",column="amount",kind="stuck",verdict="harmful"}', values: 0 1 0}
      - {series: 'streamdrift_break_harm{monitor="orders",instance="a",break="a2",column="other",kind="stuck",verdict="harmful"}', values: 1 1 1}
    alert_rule_test:
      - alertname: StreamdriftBreak
        eval_time: 1m
        exp_alerts:
          - exp_labels: &stuck {monitor: orders, column: amount, kind: stuck, severity: critical}
            exp_annotations:
              summary: "Break in orders: amount (stuck)"
              description: >-
                The records differ sharply from the stream's own recent past.
                The status page shows what changed and since when, under break a1. Its verdict so far is harmful.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - alertname: StreamdriftBreak
        eval_time: 2m
        exp_alerts:
          - exp_labels: *stuck
            exp_annotations:
              summary: "Break in orders: amount (stuck)"
              description: >-
                The records differ sharply from the stream's own recent past.
                The status page shows what changed and since when, under break a1. Its verdict so far is unknown.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
    promql_expr_test:
      - expr: sum(ALERTS_FOR_STATE{alertname="StreamdriftBreak"})
        eval_time: 2m
        exp_samples: [{labels: '{}', value: 0}]

  - name: each segment's break is an alert of its own, and stays the same one when it spreads, also across a restart
    interval: 1m
    input_series:
      - {series: 'streamdrift_breaks_open{monitor="orders"}', values: 0 2 1 stale _ 1 0}
      - {series: 'streamdrift_break{monitor="orders",break="a1",column="amount",kind="stuck",segment_column="country",segment="FR"}', values: _ 1 stale}
      - {series: 'streamdrift_break{monitor="orders",break="a1",column="amount",kind="stuck"}', values: _ _ 1 stale _ 1 stale}
      - {series: 'streamdrift_break_harm{monitor="orders",break="a1",column="amount",kind="stuck",verdict="harmful"}', values: _ _ 1 stale _ 1 stale}
      - {series: 'streamdrift_break{monitor="orders",break="a2",column="amount",kind="stuck",segment_column="app",segment="{{ . }}\"} \\"}', values: _ 1 stale}
      - {series: 'streamdrift_break_harm{monitor="orders",break="a2",column="amount",kind="stuck",segment_column="app",segment="{{ . }}\"} \\",verdict="unknown"}', values: _ 1 stale}
    alert_rule_test:
      - {alertname: StreamdriftBreak, eval_time: 0m}
      - alertname: StreamdriftBreak
        eval_time: 1m
        exp_alerts:
          - exp_labels: &france {monitor: orders, column: amount, kind: stuck, segment_column: country, segment: FR, severity: critical}
            exp_annotations:
              summary: "Break in orders, country=FR: amount (stuck)"
              description: >-
                The records of this segment have changed sharply.
                The status page shows what changed and since when, under break a1.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
          - exp_labels: {monitor: orders, column: amount, kind: stuck, segment_column: app, segment: '{{ . }}"} \', severity: critical}
            exp_annotations:
              summary: 'Break in orders, app={{ . }}"} \: amount (stuck)'
              description: >-
                The records of this segment have changed sharply.
                The status page shows what changed and since when, under break a2. Its verdict so far is unknown.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - alertname: StreamdriftBreak
        eval_time: 5m
        exp_alerts:
          - exp_labels: *france
            exp_annotations:
              summary: "Break in orders, country=FR: amount (stuck)"
              description: >-
                The records of this segment have changed sharply.
                The status page shows what changed and since when, under break a1.
                It has since spread beyond this segment. Its verdict so far is harmful.
              status_page: ""
              runbook: docs/runbook.md#streamdriftbreak
      - {alertname: StreamdriftBreak, eval_time: 6m}
    promql_expr_test:
      - expr: sum(ALERTS_FOR_STATE{alertname="StreamdriftBreak"})
        eval_time: 5m
        exp_samples: [{labels: '{}', value: 60}]

  # Each stream stops at minute 10, and comes again at minute 41.
  - name: a silent segment and a silent stream do not hold each other back
    interval: 1m
    input_series:
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="before"}', values: 0+60x10 600+0x29 2460+60x10}
      - {series: 'streamdrift_break{monitor="before",break="a",kind="volume",segment_column="country",segment="FR"}', values: _x12 1+0x40}
      - {series: 'streamdrift_break{monitor="before",break="b",kind="volume"}', values: _x30 1+0x10 stale}
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="after"}', values: 0+60x10 600+0x29 2460+60x10}
      - {series: 'streamdrift_break{monitor="after",break="a",kind="volume",segment_column="country",segment="FR"}', values: _x45 1+0x10}
    promql_expr_test:
      - expr: count by (alertname, monitor, segment) (ALERTS{severity="critical",monitor="before"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="StreamdriftBreak",monitor="before",segment="FR"}', value: 1}
          - {labels: '{alertname="StreamdriftStreamSilent",monitor="before"}', value: 1}
      - expr: count by (alertname, segment) (ALERTS{severity="critical",monitor="after"})
        eval_time: 45m
        exp_samples: [{labels: '{alertname="StreamdriftBreak",segment="FR"}', value: 1}]

  # Each stream stops at minute 10. That of "surged" already had a volume break, and that of "slow" gets one at minute 30.
  - name: a stream that stops pages once, as a break or as silence, whichever comes first
    interval: 1m
    input_series:
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="fast"}', values: 0+60x10 600+0x29 2460+60x400}
      - {series: 'streamdrift_break{monitor="fast",break="a",kind="volume"}', values: _x12 1+0x30 stale}
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="surged"}', values: 0+60x10 600+0x29 2460+60x400}
      - {series: 'streamdrift_break{monitor="surged",break="a",kind="volume"}', values: 1+0x42 stale}
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="slow"}', values: 0+60x10 600+0x29 2460+60x400}
      - {series: 'streamdrift_break{monitor="slow",break="a",kind="volume"}', values: _x30 1+0x400}
      - {series: 'streamdrift_break{monitor="slow",break="b",column="amount",kind="missing"}', values: _x50 1 stale}
    promql_expr_test:
      - expr: &pages count by (alertname, monitor, kind) (ALERTS{severity="critical",alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="StreamdriftBreak",monitor="fast",kind="volume"}', value: 1}
          - {labels: '{alertname="StreamdriftBreak",monitor="surged",kind="volume"}', value: 1}
          - {labels: '{alertname="StreamdriftStreamSilent",monitor="surged"}', value: 1}
          - {labels: '{alertname="StreamdriftStreamSilent",monitor="slow"}', value: 1}
      # Records come again at minute 41. Another kind of break is not held back, and one of volume only for six hours.
      - expr: *pages
        eval_time: 50m
        exp_samples: [{labels: '{alertname="StreamdriftBreak",monitor="slow",kind="missing"}', value: 1}]
      - {expr: *pages, eval_time: 6h39m}
      - expr: *pages
        eval_time: 6h41m
        exp_samples: [{labels: '{alertname="StreamdriftBreak",monitor="slow",kind="volume"}', value: 1}]

  - name: rejections that have paged hold back the volume break that they cause
    interval: 1m
    input_series:
      - {series: 'streamdrift_records_total{monitor="orders"}', values: 0+250x30}
      - {series: 'streamdrift_records_rejected_total{monitor="orders",reason="malformed"}', values: 0+750x30}
      - {series: 'streamdrift_break{monitor="orders",break="a",kind="volume"}', values: _x10 1+0x20}
    alert_rule_test:
      - {alertname: StreamdriftBreak, eval_time: 15m}

  - name: drift pages until its own monitor can find breaks, and is then a warning, also across a restart
    interval: 1m
    input_series:
      - {series: 'streamdrift_drift{monitor="orders"}', values: 1 1 1 stale _ _ 1}
      - {series: 'streamdrift_incident_faults{monitor="orders"}', values: 1 1 1 stale _ _ 2}
      - {series: 'streamdrift_breaks_ready{monitor="orders"}', values: 0 0 1 stale _ _ 1}
      - {series: 'streamdrift_harm{monitor="orders",verdict="harmful"}', values: 0 0 0 stale _ _ 1}
      - {series: 'streamdrift_breaks_ready{monitor="other"}', values: 1+0x6}
    alert_rule_test:
      - alertname: StreamdriftDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {monitor: orders, fault: "1", severity: critical}
            exp_annotations: &together
              summary: "Drift in orders: the columns taken together"
              description: The records differ from the reference. The status page shows what changed and since when.
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift
      - alertname: StreamdriftDrift
        eval_time: 2m
        exp_alerts: &ticket
          - exp_labels: {monitor: orders, fault: "1", severity: warning}
            exp_annotations: *together
      - {alertname: StreamdriftDrift, eval_time: 5m, exp_alerts: *ticket}
    promql_expr_test:
      # A second fault is a ticket too, and harm still pages.
      - expr: count by (alertname, severity) (ALERTS{alertname=~".*Drift",alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="StreamdriftDrift",severity="warning"}', value: 2}
          - {labels: '{alertname="StreamdriftHarmfulDrift",severity="critical"}', value: 1}

  # This monitor has no streamdrift_breaks_ready, as one of an older version has not.
  - name: two replicas make one drift alert, which names the top columns and outlasts a restart
    interval: 1m
    input_series:
      - {series: 'streamdrift_drift{monitor="orders",instance="a"}', values: 0 0 1 1 stale _ _ 1 0 0}
      - {series: 'streamdrift_drift{monitor="orders",instance="b"}', values: 0 0 1 1 stale _ _ 1 0 0}
      - {series: 'streamdrift_incident_faults{monitor="orders",instance="a"}', values: 0 0 1 1 stale _ _ 1 0 0}
      - {series: 'streamdrift_incident_faults{monitor="orders",instance="b"}', values: 0 0 1 1 stale _ _ 1 0 0}
      - {series: 'streamdrift_signal_drift{monitor="orders",column="amount"}', values: 0 0 1 1 stale _ _ 1 0}
      - {series: 'streamdrift_signal_effect{monitor="orders",column="amount"}', values: 0.3+0x9}
      - {series: 'streamdrift_signal_drift{monitor="orders",column="{{ . }} \"x\""}', values: 0 0 1 1 stale _ _ 1 0}
      - {series: 'streamdrift_signal_effect{monitor="orders",column="{{ . }} \"x\""}', values: 0.6+0x9}
      - {series: 'streamdrift_signal_drift{monitor="orders",column="calm"}', values: 0+0x9}
      - {series: 'streamdrift_signal_effect{monitor="orders",column="calm"}', values: 0.9+0x9}
      - {series: 'streamdrift_signal_drift{monitor="other",column="elsewhere"}', values: 1+0x9}
      - {series: 'streamdrift_signal_effect{monitor="other",column="elsewhere"}', values: 0.9+0x9}
    alert_rule_test:
      - {alertname: StreamdriftDrift, eval_time: 1m}
      - alertname: StreamdriftDrift
        eval_time: 2m
        exp_alerts: &drift
          - exp_labels: {monitor: orders, fault: "1", severity: critical}
            exp_annotations:
              summary: 'Drift in orders: {{ . }} "x", amount'
              description: &first The records differ from the reference. The status page shows what changed and since when.
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift
      - {alertname: StreamdriftDrift, eval_time: 6m, exp_alerts: *drift}
      - {alertname: StreamdriftDrift, eval_time: 8m}

  - name: a second fault is a new alert beside the first, and both end with the incident
    interval: 1m
    input_series:
      - {series: 'streamdrift_drift{namespace="shop",monitor="orders"}', values: 1 1 1 1 0 1}
      - {series: 'streamdrift_incident_faults{namespace="shop",monitor="orders"}', values: 1 1 1 2 0 1}
      - {series: 'streamdrift_signal_drift{namespace="shop",monitor="orders",column="amount"}', values: 1 1 1 1 0 0}
      - {series: 'streamdrift_signal_effect{namespace="shop",monitor="orders",column="amount"}', values: 0.5+0x5}
      - {series: 'streamdrift_signal_drift{namespace="shop",monitor="orders",column="country"}', values: 0 0 0 1 0 0}
      - {series: 'streamdrift_signal_effect{namespace="shop",monitor="orders",column="country"}', values: 0.1+0x5}
    alert_rule_test:
      - alertname: StreamdriftDrift
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: shop, monitor: orders, fault: "1", severity: critical}
            exp_annotations:
              summary: "Drift in orders: amount, country"
              description: *first
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift
          - exp_labels: {namespace: shop, monitor: orders, fault: "2", severity: critical}
            exp_annotations:
              summary: "A further change in orders: amount, country"
              description: >-
                The records differ from the reference. The latest column to change is country.
                The status page shows what changed and since when.
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift
      - {alertname: StreamdriftDrift, eval_time: 4m}
      - alertname: StreamdriftDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, monitor: orders, fault: "1", severity: critical}
            exp_annotations:
              summary: "Drift in orders: the columns taken together"
              description: *first
              status_page: ""
              runbook: docs/runbook.md#streamdriftdrift

  # The incident of "cleared" turns out benign. That of "closed" ends, and the next one has no verdict yet.
  - name: harm outlasts six hours of an unknown verdict, but neither a benign one nor its incident
    interval: 1m
    input_series:
      - {series: 'streamdrift_harm{monitor="reset",verdict="harmful"}', values: 1 0+0x370}
      - {series: 'streamdrift_harm{monitor="reset",verdict="unknown"}', values: 0 1+0x370}
      - {series: 'streamdrift_harm{monitor="cleared",verdict="harmful"}', values: 1 0+0x370}
      - {series: 'streamdrift_harm{monitor="cleared",verdict="unknown"}', values: 0 1 0+0x370}
      - {series: 'streamdrift_harm{monitor="closed",verdict="harmful"}', values: 1 0+0x370}
      - {series: 'streamdrift_harm{monitor="closed",verdict="unknown"}', values: 0 0 1+0x370}
    alert_rule_test:
      - alertname: StreamdriftHarmfulDrift
        eval_time: 2m
        exp_alerts: &held
          - exp_labels: {monitor: reset, severity: critical}
            exp_annotations:
              summary: The drift in reset was harmful, and its verdict is now unknown.
              description: *first
              status_page: ""
              runbook: docs/runbook.md#streamdriftharmfuldrift
      - {alertname: StreamdriftHarmfulDrift, eval_time: 5h59m, exp_alerts: *held}
      - {alertname: StreamdriftHarmfulDrift, eval_time: 6h1m}

  - name: only a harmful verdict escalates
    interval: 1m
    input_series:
      - {series: 'streamdrift_harm{monitor="orders",verdict="unknown"}', values: 1 1 0}
      - {series: 'streamdrift_harm{monitor="orders",verdict="harmful"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: StreamdriftHarmfulDrift, eval_time: 1m}
      - alertname: StreamdriftHarmfulDrift
        eval_time: 2m
        exp_alerts:
          - exp_labels: {monitor: orders, severity: critical}
            exp_annotations:
              summary: The drift in orders is likely to harm the model.
              description: *first
              status_page: ""
              runbook: docs/runbook.md#streamdriftharmfuldrift

  - name: a monitor is down when it vanishes or fails, but not while one replica works
    interval: 1m
    input_series:
      - {series: 'streamdrift_monitor_failed{monitor="gone",instance="a"}', values: 0 stale}
      - {series: 'streamdrift_monitor_failed{monitor="failed",instance="a"}', values: 0 1+0x9}
      - {series: 'streamdrift_monitor_failed{monitor="spare",instance="a"}', values: 0 stale}
      - {series: 'streamdrift_monitor_failed{monitor="spare",instance="b"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: StreamdriftMonitorDown, eval_time: 5m}
      - alertname: StreamdriftMonitorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {monitor: gone, severity: critical}
            exp_annotations:
              summary: No replica of gone is running, so drift would go unseen.
              description: &down >-
                The end of the process's log gives the cause. Exit status 2 means wrong settings, which `streamdrift
                check CONFIG.yaml` lists; 3 means that input, the disk or a service failed. Mend that and start it
                again, or send SIGHUP if its process runs on with other monitors. With --state it goes on where it
                stopped. If it was removed on purpose, silence this for a day.
              runbook: docs/runbook.md#streamdriftmonitordown
          - exp_labels: {monitor: failed, severity: critical}
            exp_annotations:
              summary: No replica of failed is running, so drift would go unseen.
              description: *down
              runbook: docs/runbook.md#streamdriftmonitordown

  - name: a target that never answered
    interval: 1m
    input_series:
      - {series: 'up{job="streamdrift",instance="a"}', values: 0+0x20}
      - {series: 'up{job="node",instance="b"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: StreamdriftAbsent, eval_time: 14m}
      - alertname: StreamdriftAbsent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus sees no streamdrift monitor at all.
              description: >-
                Start the monitors, or look for the error on the targets page of Prometheus. `streamdrift watch` listens
                on 127.0.0.1 alone unless it has --listen 0.0.0.0:9464. With the Prometheus Operator, its selector must
                match serviceMonitor.labels.
              runbook: docs/runbook.md#streamdriftabsent
      - {alertname: StreamdriftReplicaDown, eval_time: 14m}
      - alertname: StreamdriftReplicaDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: streamdrift, instance: a, severity: warning}
            exp_annotations:
              summary: The replica at a is not working.
              description: >-
                Another may still be watching. The end of this one's log gives the cause. Mend that and start it again,
                or send SIGHUP if its process runs on with other monitors. If the process is well, look for the error on
                the targets page of Prometheus.
              runbook: docs/runbook.md#streamdriftreplicadown

  - name: the source is down once no replica reaches it
    interval: 1m
    input_series:
      - {series: 'streamdrift_source_up{monitor="orders",instance="a"}', values: 0+0x20}
      - {series: 'streamdrift_source_up{monitor="orders",instance="b"}', values: 1 1 0+0x18}
    alert_rule_test:
      - {alertname: StreamdriftSourceDown, eval_time: 11m}
      - alertname: StreamdriftSourceDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {monitor: orders, severity: critical}
            exp_annotations:
              summary: orders cannot reach its source.
              description: >-
                Its log has the last error. Check the broker, the network, and whether a password or certificate has
                expired. It retries by itself.
              status_page: ""
              runbook: docs/runbook.md#streamdriftsourcedown

  - name: silence is judged against the pauses of the reference
    interval: 1m
    input_series:
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="busy"}', values: 0+0x70}
      - {series: 'streamdrift_last_record_timestamp_seconds{monitor="nightly"}', values: 0+0x70}
      - {series: 'streamdrift_expected_pause_seconds{monitor="nightly"}', values: 1800+0x70}
    alert_rule_test:
      - {alertname: StreamdriftStreamSilent, eval_time: 14m}
      - alertname: StreamdriftStreamSilent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {monitor: busy, severity: critical}
            exp_annotations:
              summary: busy has had no records for 15m 0s.
              description: >-
                Check whether the producer has stopped or moved to another topic. If the pause is planned, declare an
                expected period.
              status_page: ""
              runbook: docs/runbook.md#streamdriftstreamsilent
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="StreamdriftStreamSilent",monitor="nightly"})', eval_time: 59m}
      - expr: 'count(ALERTS{alertname="StreamdriftStreamSilent",monitor="nightly"})'
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 1}]

  - name: blindness pages after ten minutes, unless a replica sees or the rejections have paged
    interval: 1m
    input_series:
      - {series: 'streamdrift_blind{monitor="stuck",reason="waiting"}', values: 0 1+0x4 0+0x20}
      - {series: 'streamdrift_blind{monitor="stuck",reason="frozen"}', values: 0+0x5 1+0x20}
      - {series: 'streamdrift_blind{monitor="burst",reason="frozen"}', values: 0 1+0x8 0+0x20}
      - {series: 'streamdrift_blind{monitor="pair",reason="frozen",instance="a"}', values: 1+0x30}
      - {series: 'streamdrift_blind{monitor="pair",reason="frozen",instance="b"}', values: 0+0x30}
      - {series: 'streamdrift_blind{monitor="refusing",reason="late"}', values: 0 1+0x30}
      - {series: 'streamdrift_records_total{monitor="refusing"}', values: 0+0x30}
      - {series: 'streamdrift_records_rejected_total{monitor="refusing",reason="late"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: StreamdriftBlind, eval_time: 10m}
      - alertname: StreamdriftBlind
        eval_time: 11m
        exp_alerts: &blind
          - exp_labels: {monitor: stuck, severity: critical}
            exp_annotations:
              summary: stuck reads records but tests none (frozen). Its status page says why.
              status_page: ""
              runbook: docs/runbook.md#streamdriftblind
      - {alertname: StreamdriftBlind, eval_time: 20m, exp_alerts: *blind}

  - name: records without tests, unless the monitor is learning or its hop is long
    interval: 1m
    input_series:
      - {series: 'streamdrift_records_total{monitor="stuck"}', values: 0+100x400}
      - {series: 'streamdrift_windows_total{monitor="stuck"}', values: 7+0x400}
      - {series: 'streamdrift_records_total{monitor="fine"}', values: 0+100x400}
      - {series: 'streamdrift_windows_total{monitor="fine"}', values: 7+1x400}
      - {series: 'streamdrift_records_total{monitor="new"}', values: 0+100x400}
      - {series: 'streamdrift_learning{monitor="new"}', values: 1+0x400}
      - {series: 'streamdrift_records_total{monitor="daily"}', values: 0+100x400}
      - {series: 'streamdrift_hop_seconds{monitor="daily"}', values: 86400+0x400}
    alert_rule_test:
      - {alertname: StreamdriftNotTesting, eval_time: 6h}
      - alertname: StreamdriftNotTesting
        eval_time: 6h1m
        exp_alerts:
          - exp_labels: {monitor: stuck, severity: warning}
            exp_annotations:
              summary: stuck reads records but has tested no window for six hours.
              status_page: ""
              runbook: docs/runbook.md#streamdriftnottesting

  - name: lag is weighed against the speed of reading
    interval: 1m
    input_series:
      - {series: 'streamdrift_consumer_lag_records{monitor="slow"}', values: 0+0x9 100000+0x20}
      - {series: 'streamdrift_records_total{monitor="slow"}', values: 0+6000x30}
      - {series: 'streamdrift_consumer_lag_records{monitor="fast"}', values: 0+0x9 100000+0x20}
      - {series: 'streamdrift_records_total{monitor="fast"}', values: 0+600000x30}
    alert_rule_test:
      - {alertname: StreamdriftLagging, eval_time: 24m}
      - alertname: StreamdriftLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {monitor: slow, severity: warning}
            exp_annotations:
              summary: slow is falling behind its source, so its alerts come late.
              status_page: ""
              runbook: docs/runbook.md#streamdriftlagging

  - name: rejected records warn, most of them page, and tombstones do neither
    interval: 1m
    input_series:
      - {series: 'streamdrift_records_total{monitor="orders"}', values: 0+250x30}
      - {series: 'streamdrift_records_rejected_total{monitor="orders",reason="malformed"}', values: 0+750x30}
      - {series: 'streamdrift_records_total{monitor="compacted"}', values: 0+250x30}
      - {series: 'streamdrift_records_rejected_total{monitor="compacted",reason="tombstone"}', values: 0+750x30}
      - {series: 'streamdrift_records_rejected_total{monitor="compacted",reason="late"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: StreamdriftMostRecordsRejected, eval_time: 5m}
      - alertname: StreamdriftMostRecordsRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {monitor: orders, severity: critical}
            exp_annotations:
              summary: orders sets aside 75% of its records.
              status_page: ""
              runbook: docs/runbook.md#streamdriftmostrecordsrejected
      - {alertname: StreamdriftRecordsRejected, eval_time: 15m}
      - alertname: StreamdriftRecordsRejected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {monitor: orders, severity: warning}
            exp_annotations:
              summary: orders sets aside 75% of its records.
              status_page: ""
              runbook: docs/runbook.md#streamdriftrecordsrejected

  - name: a gap warns for an hour, also when it was found before the first scrape
    interval: 1m
    input_series:
      - {series: 'streamdrift_source_gaps_total{monitor="orders"}', values: _ _ 1+0x97 2+0x10}
    alert_rule_test:
      - {alertname: StreamdriftRecordsLost, eval_time: 1m}
      - alertname: StreamdriftRecordsLost
        eval_time: 2m
        exp_alerts: &lost
          - exp_labels: {monitor: orders, severity: warning}
            exp_annotations:
              summary: The source of orders lost records before they were read, or was replaced.
              status_page: ""
              runbook: docs/runbook.md#streamdriftrecordslost
      - {alertname: StreamdriftRecordsLost, eval_time: 99m}
      - {alertname: StreamdriftRecordsLost, eval_time: 100m, exp_alerts: *lost}
