# An example: pages go to PagerDuty and Slack, and tickets to Slack alone. It routes as alertmanager.yml does.
# Put streamdrift.tmpl beside it, and the two secrets in the files that it names.
global:
  slack_api_url_file: /etc/alertmanager/secrets/slack-webhook-url

templates: [streamdrift.tmpl]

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
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/secrets/pagerduty-routing-key
        description: '{{ template "streamdrift.pagerduty.summary" . }}'
        severity: '{{ template "streamdrift.pagerduty.severity" . }}'
        source: '{{ template "streamdrift.pagerduty.source" . }}'
        component: '{{ template "streamdrift.pagerduty.component" . }}'
        group: "{{ .CommonLabels.namespace }}"
        class: "{{ .CommonLabels.alertname }}"
        details:
          description: '{{ template "streamdrift.pagerduty.description" . }}'
        links:
          - {text: Status page, href: '{{ template "streamdrift.status_page" . }}'}
          - {text: Runbook, href: '{{ template "streamdrift.runbook" . }}'}
    slack_configs: &slack
      - send_resolved: true
        title: '{{ template "streamdrift.slack.title" . }}'
        title_link: '{{ template "streamdrift.status_page" . }}'
        fallback: '{{ template "streamdrift.slack.title" . }}'
        text: '{{ template "streamdrift.slack.text" . }}'
        color: '{{ template "streamdrift.slack.color" . }}'
        fields:
          - {title: Open, value: '{{ template "streamdrift.slack.links" . }}'}
        # Only the links are formatted, so that a _ or a * in a column's name stays as it is.
        mrkdwn_in: [fields]
  - name: tickets
    slack_configs: *slack
