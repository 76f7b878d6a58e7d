apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamdrift.name" . }}
  labels: {{- include "streamdrift.labels" . | nindent 4 }}
data:
  streamdrift.yml: | {{- include "streamdrift.config" . | nindent 4 }}
