# Alerts for streamdrift. Each has a section in docs/runbook.md and a test in one of the rules_*test.yml.
# Everything is aggregated by namespace and monitor, so the replicas of a monitor make one alert.
#
# Whatever may change while an alert fires is in its annotations, since a change of a label would page again.
# - The monitor words the text. The template "say" joins the parts of a streamdrift_sentence, and groups the thousands.
# - `status_page` is at the monitor's outside address. Every monitor serves the same `runbook`, so any that runs will do.
# - A monitor whose version has neither gets plainer words, and the runbook's path in the docs.
groups:
  - name: streamdrift-breaks
    rules:
      # Each break with the labels that it opened with. One that spreads loses its segment, which must not page again.
      - record: monitor_break:streamdrift_break:opened
        expr: |
          monitor_break:streamdrift_break:opened
            and on (namespace, monitor, break, column, kind) last_over_time(streamdrift_break[10m])
          or on (namespace, monitor, break, column, kind)
            max by (namespace, monitor, break, column, kind, segment_column, segment) (streamdrift_break)

      # Each open break with a replica that has it, and when that was last scraped, which is the moment that the alert tells of.
      # The rule reads its own last result while the last replica that had a break is away, which bridges a restart.
      # A range over streamdrift_break would also do that, but would resolve every break ten minutes late.
      - record: instance_break:streamdrift_break:seen
        expr: |
          monitor_break:streamdrift_break:opened
            * on (namespace, monitor, break, column, kind) group_left (instance)
            topk by (namespace, monitor, break) (1, timestamp(streamdrift_break))
          or on (namespace, monitor, column, kind, segment_column, segment) (
            instance_break:streamdrift_break:seen and on (namespace, monitor, instance) (
              last_over_time(streamdrift_breaks_open[10m]) > 0 unless streamdrift_breaks_open
            )
          )

      # One series for each open break. The id is left out, since replicas that started at different times give one
      # break different ids.
      - record: monitor_column_kind:streamdrift_break:open
        expr: group by (namespace, monitor, column, kind, segment_column, segment) (instance_break:streamdrift_break:seen)

      # There is no `for`: the monitor has already weighed the evidence against the false-alarm budget.
      # Silence, rejections and a frozen clock upset the volume too. If one has paged first, the break is the same fault, and
      # pages only if it outlasts that alert by six hours. An inhibition would end with the fault, before the break does.
      # A segment's volume is another matter: a region may stay away when the rest has come back.
      # Of the verdicts of several replicas, harmful sorts first.
      - alert: StreamdriftBreak
        expr: |
          monitor_column_kind:streamdrift_break:open
          unless (
            monitor_column_kind:streamdrift_break:open{kind="volume",segment=""}
            and on (namespace, monitor) last_over_time(
              ALERTS{alertname=~"StreamdriftStreamSilent|StreamdriftMostRecordsRejected|StreamdriftBlind",alertstate="firing"}[6h]
            )
            unless on (namespace, monitor) ALERTS{alertname="StreamdriftBreak",kind="volume",segment=""}
          )
          unless on (namespace, monitor) last_over_time(streamdrift_expected[10m]) == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            Break in {{ $labels.monitor }}{{ if $labels.segment }}, {{ $labels.segment_column }}={{ $labels.segment }}{{ end }}:
            {{ if $labels.column }}{{ $labels.column }}
            {{- else if eq $labels.kind "volume" }}the number of records
            {{- else if eq $labels.kind "duplicates" }}repeated records
            {{- else if eq $labels.kind "model" }}the model's outputs
            {{- else }}the columns taken together{{ end }} ({{ $labels.kind }})
            {{- $own := printf "{namespace=%q,monitor=%q,column=%q,kind=%q,segment_column=%q,segment=%q}" $labels.namespace $labels.monitor $labels.column $labels.kind $labels.segment_column $labels.segment }}
            {{- $seen := query (print "instance_break:streamdrift_break:seen" $own) | sortByLabel "break" | first }}
            {{- $short := printf "streamdrift_sentence{namespace=%q,monitor=%q,instance=%q,break=%q,form='short'} @ %.3f" $labels.namespace $labels.monitor $seen.Labels.instance $seen.Labels.break $seen.Value }}
            {{- if query $short }}, {{ template "say" $short }}{{ end }}
            {{- define "say" }}{{ range $at, $part := query . | sortByLabel "part" }}
            {{- $thousands := `^(-?\d+)(\d{3})\b` }}
            {{- if $at }}{{ printf "%.15g" .Value | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" }}{{ end }}
            {{- .Labels.words }}{{ end }}{{ end }}
          description: >-
            {{- $own := printf "{namespace=%q,monitor=%q,column=%q,kind=%q,segment_column=%q,segment=%q}" $labels.namespace $labels.monitor $labels.column $labels.kind $labels.segment_column $labels.segment }}
            {{- $seen := query (print "instance_break:streamdrift_break:seen" $own) | sortByLabel "break" | first }}
            {{- $break := printf "namespace=%q,monitor=%q,instance=%q,break=%q" $labels.namespace $labels.monitor $seen.Labels.instance $seen.Labels.break }}
            {{- $long := printf "streamdrift_sentence{%s,form='long'} @ %.3f" $break $seen.Value }}
            {{- $worded := query $long }}
            {{- if $worded }}{{ template "say" $long }}
            {{- else }}
            {{- if $labels.segment }}The records of this segment have changed sharply.
            {{- else }}The records differ sharply from the stream's own recent past.{{ end }}
            The status page shows what changed and since when, under break {{ $seen.Labels.break }}.{{ end }}
            {{- if $labels.segment }}{{ with query (printf "streamdrift_break{%s,segment=''} @ %.3f" $break $seen.Value) }}
            It has since spread beyond this segment.{{ end }}{{ end }}
            {{- $same := print "and on (namespace, monitor, break) instance_break:streamdrift_break:seen" $own }}
            {{- with query (printf "streamdrift_break_harm%s == 1 or streamdrift_break_harm == 1 %s or streamdrift_break_harm{%s} @ %.3f == 1" $own $same $break $seen.Value) }}
            Its verdict so far is {{ . | sortByLabel "verdict" | first | label "verdict" | reReplaceAll "_" " " }}.{{ end }}
            {{- if $worded }} If it is the new normal, accept break {{ $seen.Labels.break }}.{{ end }}
            {{- define "say" }}{{ range $at, $part := query . | sortByLabel "part" }}
            {{- $thousands := `^(-?\d+)(\d{3})\b` }}
            {{- if $at }}{{ printf "%.15g" .Value | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" }}{{ end }}
            {{- .Labels.words }}{{ end }}{{ end }}
          status_page: >-
            {{- $own := printf "{namespace=%q,monitor=%q,column=%q,kind=%q,segment_column=%q,segment=%q}" $labels.namespace $labels.monitor $labels.column $labels.kind $labels.segment_column $labels.segment }}
            {{- $seen := query (print "instance_break:streamdrift_break:seen" $own) | sortByLabel "break" | first }}
            {{- with query (printf "streamdrift_info{namespace=%q,monitor=%q,instance=%q,url!=''} @ %.3f" $labels.namespace $labels.monitor $seen.Labels.instance $seen.Value) }}
            {{- (first .).Labels.url }}/?monitor={{ urlquery $labels.monitor }}#break-{{ $seen.Labels.break }}{{ end }}
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''} or on () last_over_time(streamdrift_info{url!=''}[10m])" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftbreak

  - name: streamdrift-drift
    rules:
      # One series for each fault of the open incident. The rule reads its own last result, so that the first fault
      # stays open when a second joins it. The ranges bridge a restart, which would otherwise resolve and page again.
      - record: monitor_fault:streamdrift_drift:open
        expr: |
          max by (namespace, monitor, fault) (
            count_values by (namespace, monitor) (
              "fault", max by (namespace, monitor) (last_over_time(streamdrift_incident_faults[10m])) > 0
            )
            or monitor_fault:streamdrift_drift:open
          )
          and on (namespace, monitor) last_over_time(streamdrift_drift[10m]) == 1

      # As for a break, the replica and the moment that the alerts tell of.
      - record: instance:streamdrift_drift:seen
        expr: |
          topk by (namespace, monitor) (
            1, max by (namespace, monitor, instance) (timestamp(streamdrift_drift) and streamdrift_drift == 1)
          )
          or on (namespace, monitor) (
            instance:streamdrift_drift:seen and on (namespace, monitor) last_over_time(streamdrift_drift[10m]) == 1
          )

      # An expected period holds back the alerts of an incident that have not fired yet. One that has fired stays, since
      # it would otherwise resolve and come again with every holiday.
      # Drift pages for as long as no replica can find breaks: while it warms up, or if its version has none.
      - alert: StreamdriftDrift
        expr: |
          monitor_fault:streamdrift_drift:open
          unless on (namespace, monitor) last_over_time(streamdrift_breaks_ready[10m]) == 1
          unless on (namespace, monitor, fault) (
            monitor_fault:streamdrift_drift:open and on (namespace, monitor) last_over_time(streamdrift_expected[10m]) == 1
            unless on (namespace, monitor, fault) ALERTS{alertname="StreamdriftDrift"}
          )
        labels:
          severity: critical
        annotations: &drift
          summary: >-
            {{ if eq $labels.fault "1" }}Drift{{ else }}A further change{{ end }} in {{ $labels.monitor }}:
            {{- $own := printf "{namespace=%q,monitor=%q,column!=''}" $labels.namespace $labels.monitor }}
            {{- $active := printf "last_over_time(streamdrift_signal_drift%s[10m]) == 1" $own }}
            {{- $effects := printf "last_over_time(streamdrift_signal_effect%s[10m]) and %s" $own $active }}
            {{- range $rank, $top := query (printf "sort_desc(topk(3, max by (column) (%s)))" $effects) }}
            {{- if $rank }},{{ end }} {{ $top.Labels.column }}
            {{- else }} the columns taken together{{ end }}
          description: &incident >-
            The records differ from the reference.
            {{- $monitor := printf "namespace=%q,monitor=%q" $labels.namespace $labels.monitor }}
            {{- $own := printf "streamdrift_signal_drift{%s,column!=''}" $monitor }}
            {{- $joined := printf "(%s == 1) * count_over_time(%s[1h]) / sum_over_time(%s[1h])" $own $own $own }}
            {{- $latest := "" }}
            {{- if and $labels.fault (ne $labels.fault "1") }}{{ with query (printf "topk(1, min by (column) (%s))" $joined) }}
            {{- $latest = (first .).Labels.column }} The latest column to change is {{ $latest }}.{{ end }}{{ end }}
            {{- $replica := $monitor }}{{ $then := "" }}
            {{- with query (printf "instance:streamdrift_drift:seen{%s}" $monitor) }}
            {{- $replica = printf "%s,instance=%q" $monitor (first .).Labels.instance }}{{ $then = printf "@ %.3f" (first .).Value }}{{ end }}
            {{- $overall := printf "streamdrift_sentence{%s,form='overall'} %s" $replica $then }}
            {{- if query $overall }}
            {{- $top := printf "streamdrift_signal_effect{%s,column!=''} %s and streamdrift_signal_drift{%s} %s == 1" $replica $then $replica $then }}
            {{- $first := printf "streamdrift_sentence{%s,break='',form='long',column=%q} %s" $replica $latest $then }}
            {{- $columns := query (printf "sort_desc(topk(3, max by (column) (%s)))" $top) }}
            {{- if and (or $latest (not $columns)) (query $first) }} {{ template "say" $first }}{{ end }}
            {{- range $columns }}{{ if ne .Labels.column $latest }}
            {{ template "say" (printf "streamdrift_sentence{%s,break='',form='long',column=%q} %s" $replica .Labels.column $then) }}
            {{- end }}{{ end }}
            {{ template "say" $overall }}
            {{- with query (printf "streamdrift_harm{%s} == 1 or streamdrift_harm{%s} %s == 1" $monitor $replica $then) }}
            Its verdict so far is {{ . | sortByLabel "verdict" | first | label "verdict" | reReplaceAll "_" " " }}.{{ end }}
            {{- else }} The status page shows what changed and since when.{{ end }}
            {{- define "say" }}{{ range $at, $part := query . | sortByLabel "part" }}
            {{- $thousands := `^(-?\d+)(\d{3})\b` }}
            {{- if $at }}{{ printf "%.15g" .Value | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" | reReplaceAll $thousands "$1,$2" }}{{ end }}
            {{- .Labels.words }}{{ end }}{{ end }}
          status_page: &incident_page >-
            {{- range query (printf "instance:streamdrift_drift:seen{namespace=%q,monitor=%q}" $labels.namespace $labels.monitor) }}
            {{- with query (printf "streamdrift_info{namespace=%q,monitor=%q,instance=%q,url!=''} @ %.3f" $labels.namespace $labels.monitor .Labels.instance .Value) }}
            {{- (first .).Labels.url }}/?monitor={{ urlquery $labels.monitor }}#incident{{ end }}{{ end }}
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''} or on () last_over_time(streamdrift_info{url!=''}[10m])" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftdrift

      # From then on a fault pages as a break, and drift is a ticket.
      - alert: StreamdriftDrift
        expr: |
          monitor_fault:streamdrift_drift:open
          and on (namespace, monitor) last_over_time(streamdrift_breaks_ready[10m]) == 1
          unless on (namespace, monitor, fault) (
            monitor_fault:streamdrift_drift:open and on (namespace, monitor) last_over_time(streamdrift_expected[10m]) == 1
            unless on (namespace, monitor, fault) ALERTS{alertname="StreamdriftDrift"}
          )
        labels:
          severity: warning
        annotations: *drift

      # A new fault sets the verdict back to unknown, which is no recovery. The alert stays through six hours of that,
      # with the value 0, so that it does not resolve and page again.
      - alert: StreamdriftHarmfulDrift
        expr: |
          max by (namespace, monitor) (last_over_time(streamdrift_harm{verdict="harmful"}[10m])) == 1
            unless on (namespace, monitor) (
              last_over_time(streamdrift_expected[10m]) == 1
              unless on (namespace, monitor) ALERTS{alertname="StreamdriftHarmfulDrift"}
            )
          or 0 * max by (namespace, monitor) (ALERTS{alertname="StreamdriftHarmfulDrift"})
            and on (namespace, monitor) last_over_time(streamdrift_harm{verdict="unknown"}[10m]) == 1
            and on (namespace, monitor) max_over_time(streamdrift_harm{verdict="harmful"}[6h]) == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            The drift in {{ $labels.monitor }}
            {{ if $value }}is likely to harm the model{{ else }}was harmful, and its verdict is now unknown{{ end }}.
          description: *incident
          status_page: *incident_page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''} or on () last_over_time(streamdrift_info{url!=''}[10m])" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftharmfuldrift

  - name: streamdrift-health
    rules:
      # A monitor that was seen in the last day, and of which no replica works now.
      - alert: StreamdriftMonitorDown
        expr: |
          group by (namespace, monitor) (last_over_time(streamdrift_monitor_failed[1d]))
          unless on (namespace, monitor) streamdrift_monitor_failed == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.monitor }} is running, so drift would go unseen.
          description: >-
            The end of the process's log gives the cause. Exit status 2 means wrong settings, which `streamdrift check CONFIG.yaml`
            lists; 3 means that input, the disk or a service failed. Mend that and start it again, or send SIGHUP if its process
            runs on with other monitors. With --state it goes on where it stopped. If it was removed on purpose, silence this for a day.
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftmonitordown

      - alert: StreamdriftAbsent
        expr: absent(streamdrift_monitor_failed)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Prometheus sees no streamdrift monitor at all.
          description: >-
            Start the monitors, or look for the error on the targets page of Prometheus. `streamdrift watch` listens on 127.0.0.1 alone
            unless it has --listen 0.0.0.0:9464. With the Prometheus Operator, its selector must match serviceMonitor.labels.
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftabsent

      - alert: StreamdriftReplicaDown
        expr: up{job=~".*streamdrift.*"} == 0 or streamdrift_monitor_failed == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The replica at {{ $labels.instance }} is not working.
          description: >-
            Another may still be watching. The end of this one's log gives the cause. Mend that and start it again, or send SIGHUP if
            its process runs on with other monitors. If the process is well, look for the error on the targets page of Prometheus.
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftreplicadown

      - alert: StreamdriftSourceDown
        expr: max by (namespace, monitor) (streamdrift_source_up) == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.monitor }} cannot reach its source."
          description: >-
            Its log has the last error. Check the broker, the network, and whether a password or certificate has expired.
            It retries by itself.
          status_page: &page >-
            {{ with query (printf "streamdrift_info{namespace=%q,monitor=%q,url!=''}" $labels.namespace $labels.monitor) }}
            {{- (first .).Labels.url }}/?monitor={{ urlquery $labels.monitor }}{{ end }}
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftsourcedown

      # Silent for 15 minutes, and for twice the longest pause in the reference, such as a night.
      # A volume break that has fired since the last record has already paged for this silence.
      # After an expected period, the stream has 15 minutes to come back.
      - alert: StreamdriftStreamSilent
        expr: |
          time() - max by (namespace, monitor) (streamdrift_last_record_timestamp_seconds) >= 900
          unless time() - max by (namespace, monitor) (streamdrift_last_record_timestamp_seconds)
            < 2 * max by (namespace, monitor) (streamdrift_expected_pause_seconds)
          unless max by (namespace, monitor) (ALERTS_FOR_STATE{alertname="StreamdriftBreak",kind="volume",segment=""})
            > max by (namespace, monitor) (streamdrift_last_record_timestamp_seconds)
          unless on (namespace, monitor) max_over_time(streamdrift_expected[15m]) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.monitor }} has had no records for {{ $value | humanizeDuration }}."
          description: >-
            Check whether the producer has stopped or moved to another topic. If the pause is planned, declare an expected period.
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftstreamsilent

      # The monitor has weighed the records against its hop, and heals where it can. This waits out a burst under one date.
      # The reason is no label, since it may change while the fault goes on.
      - alert: StreamdriftBlind
        expr: |
          min by (namespace, monitor) (max without (reason) (streamdrift_blind)) == 1
          unless on (namespace, monitor) monitor:streamdrift_records_rejected:ratio_rate10m > 0.5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.monitor }} reads records but tests none
            {{- $own := printf "streamdrift_blind{namespace=%q,monitor=%q} == 1" $labels.namespace $labels.monitor }}
            {{- with query $own }} ({{ . | first | label "reason" }}){{ end }}. Its status page says why.
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftblind

      # A stream too thin for the rule above. A hop of more than an hour is left out, and an expected period is not tested.
      - alert: StreamdriftNotTesting
        expr: |
          max by (namespace, monitor) (increase(streamdrift_records_total[1h])) > 0
          unless max by (namespace, monitor) (changes(streamdrift_windows_total[6h])) > 0
          unless max by (namespace, monitor) (streamdrift_learning) == 1
          unless max by (namespace, monitor) (streamdrift_hop_seconds) > 3600
          unless on (namespace, monitor) streamdrift_expected == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.monitor }} reads records but has tested no window for six hours."
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftnottesting

      # Even the best replica needs more than ten minutes for its backlog, at its present speed.
      - alert: StreamdriftLagging
        expr: |
          min by (namespace, monitor) (
            streamdrift_consumer_lag_records / rate(streamdrift_records_total[10m])
          ) > 600
          and min by (namespace, monitor) (streamdrift_consumer_lag_records) > 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.monitor }} is falling behind its source, so its alerts come late."
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftlagging

      # How far into the stream the model has been measured. Labels that are late, however late, keep it moving.
      - record: monitor:streamdrift_records_measured:max
        expr: max by (namespace, monitor) (streamdrift_records_total - streamdrift_label_lag_records)

      # Three days outlast a weekend. The ranges bridge a restart, now or then.
      - alert: StreamdriftLabelsStopped
        expr: |
          last_over_time(monitor:streamdrift_records_measured:max[10m])
            == last_over_time(monitor:streamdrift_records_measured:max[1d] offset 3d)
          and on (namespace, monitor) changes(streamdrift_windows_total[3d]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.monitor }} has had no labels to measure newer records by for three days."
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftlabelsstopped

      # Tombstones are ordinary in a compacted topic.
      - record: monitor:streamdrift_records_rejected:ratio_rate10m
        expr: |
          sum by (namespace, monitor) (rate(streamdrift_records_rejected_total{reason!="tombstone"}[10m]))
          / (
            sum by (namespace, monitor) (rate(streamdrift_records_rejected_total{reason!="tombstone"}[10m]))
            + sum by (namespace, monitor) (rate(streamdrift_records_total[10m]))
            > 0
          )

      - alert: StreamdriftRecordsRejected
        expr: monitor:streamdrift_records_rejected:ratio_rate10m > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.monitor }} sets aside {{ $value | humanizePercentage }} of its records."
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftrecordsrejected

      - alert: StreamdriftMostRecordsRejected
        expr: monitor:streamdrift_records_rejected:ratio_rate10m > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.monitor }} sets aside {{ $value | humanizePercentage }} of its records."
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftmostrecordsrejected

      # A gap is mostly found at start-up, before the first scrape, where `increase` alone would miss it.
      - alert: StreamdriftRecordsLost
        expr: |
          max by (namespace, monitor) (increase(streamdrift_source_gaps_total[1h])) > 0
          or max by (namespace, monitor) (streamdrift_source_gaps_total) > 0
            unless max by (namespace, monitor) (last_over_time(streamdrift_source_gaps_total[1d] offset 1h)) > 0
        labels:
          severity: warning
        annotations:
          summary: The source of {{ $labels.monitor }} lost records before they were read, or was replaced.
          status_page: *page
          runbook: >-
            {{ with query (printf "streamdrift_info{url!='',monitor=%q} or on () streamdrift_info{url!=''}" $labels.monitor) }}
            {{- (first .).Labels.url }}/runbook{{ else }}docs/runbook.md{{ end }}#streamdriftrecordslost
