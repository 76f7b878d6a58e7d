# An example. Put your pager and your ticket queue in place of the two webhooks, or see slack-pagerduty.yml.
route:
  receiver: tickets
  # With these labels, each break and each fault is a group of its own, and so a new page.
  group_by: [alertname, namespace, monitor, column, kind, segment_column, segment, fault]
  group_wait: 30s
  # How long the news that a break has ended may wait.
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - receiver: on-call
      matchers: ['severity="critical"']

inhibit_rules:
  # Page for the cause, and not for what follows from it.
  - source_matchers: ['alertname=~"StreamdriftMonitorDown|StreamdriftSourceDown"']
    target_matchers: ['alertname=~"StreamdriftStreamSilent|StreamdriftLagging|StreamdriftNotTesting"']
    equal: [namespace, monitor]
  - source_matchers: ['alertname="StreamdriftMostRecordsRejected"']
    target_matchers: ['alertname=~"StreamdriftRecordsRejected|StreamdriftLagging|StreamdriftNotTesting"']
    equal: [namespace, monitor]

receivers:
  - name: on-call
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: tickets
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
