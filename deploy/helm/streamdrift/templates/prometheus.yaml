{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "streamdrift.name" . }}
  labels: {{ toJson (merge (include "streamdrift.labels" . | fromYaml) .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "streamdrift.labels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "streamdrift.name" . }}
  labels: {{ toJson (merge (include "streamdrift.labels" . | fromYaml) .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
