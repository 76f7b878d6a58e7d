{{- if .Values.fit.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "streamdrift.name" . }}-reference
  labels: {{- include "streamdrift.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.fit.volume.accessMode }}]
  {{- with .Values.fit.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.fit.volume.size | quote }}}
{{- if not .Values.gpu.enabled }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A job cannot be changed, so each revision has its own.
  name: {{ include "streamdrift.name" . }}-fit-{{ .Release.Revision }}
  labels: {{- include "streamdrift.labels" . | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "streamdrift.labels" . | nindent 8 }}
        app.kubernetes.io/component: fit
    spec:
      restartPolicy: Never
      {{- include "streamdrift.pod" . | nindent 6 }}
      containers:
        - {{- include "streamdrift.fit" . | nindent 10 }}
{{- end }}
{{- end }}
