{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
{{- end }}
{{- $secrets := list }}
{{- with .Values.token.secretName }}
{{- $secrets = list (dict "name" "STREAMDRIFT_TOKEN" "valueFrom" (dict "secretKeyRef" (dict "name" . "key" $.Values.token.key))) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "streamdrift.name" . }}
  labels: {{- include "streamdrift.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "streamdrift.name" . }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "streamdrift.labels" . | nindent 6 }}
      app.kubernetes.io/component: monitor
  template:
    metadata:
      labels: {{- include "streamdrift.labels" . | nindent 8 }}
        app.kubernetes.io/component: monitor
      annotations:
        checksum/config: {{ include "streamdrift.config" . | sha256sum | quote }}
    spec:
      {{- include "streamdrift.pod" . | nindent 6 }}
      {{- if .Values.fit.enabled }}
      initContainers:
        {{- if .Values.gpu.enabled }}
        # A pod holds its GPU from the moment it is scheduled, so a job that it waited for might never get one.
        - {{- include "streamdrift.fit" . | nindent 10 }}
        {{- else }}
        - name: await-reference
          command: [sh, -c, 'until [ -e "$0" ]; do echo "Waiting for the job to fit $0"; sleep 10; done']
          args: [{{ include "streamdrift.reference" . | quote }}]
          resources: {{ toJson .Values.resources }}
          {{- include "streamdrift.container" . | nindent 10 }}
        {{- end }}
      {{- end }}
      containers:
        - name: streamdrift
          args: [
            watch, --config, /etc/streamdrift/streamdrift.yml, --listen, "0.0.0.0:9464", --state, /state/monitor
            {{- if $secrets }}, "--token=${STREAMDRIFT_TOKEN}"{{ end }}]
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson $resources }}
          {{- include "streamdrift.container" (dict "Values" .Values "Chart" .Chart "secrets" $secrets) | nindent 10 }}
            - {name: state, mountPath: /state}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.state.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.state.size | quote }}}
