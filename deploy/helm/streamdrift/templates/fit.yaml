{{- if .Values.fit.enabled }}
{{- $resources := deepCopy .Values.fit.resources }}
{{- if .Values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
{{- end }}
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
        - name: fit
          # An upgrade must not fit again, or it would accept whatever the stream holds as normal.
          command: [sh, -c, '[ -e "$0" ] || exec streamdrift fit --output "$0" "$@"']
          args:
            - {{ include "streamdrift.reference" . | quote }}
            - --config
            - /etc/streamdrift/streamdrift.yml
            {{- range .Values.fit.args }}
            - {{ . | quote }}
            {{- end }}
          resources: {{ toJson $resources }}
          {{- include "streamdrift.container" . | nindent 10 }}
{{- end }}
