{{- define "streamdrift.name" -}}
{{ .Release.Name | trunc 36 | trimSuffix "-" }}-streamdrift
{{- end }}

{{- define "streamdrift.labels" -}}
app.kubernetes.io/name: streamdrift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "streamdrift.reference" -}}
/reference/{{ .Values.fit.name }}.sdref
{{- end }}

{{- define "streamdrift.config" -}}
{{- $_ := required "Set monitor.source, such as kafka://kafka:9092/orders." .Values.monitor.source }}
{{- if and .Values.token.secretName (gt (int .Values.replicas) 1) (not .Values.monitor.answers) }}
{{- fail "An answer would reach only one of the replicas. Set monitor.answers, such as kafka://kafka:9092/streamdrift-answers." }}
{{- end }}
{{- $name := include "streamdrift.name" . }}
{{- $url := printf "http://${POD_NAME:-%s-0}.%s.%s.svc:9464" $name $name .Release.Namespace }}
{{- $implied := dict "name" .Release.Name "external_url" $url }}
{{- if .Values.fit.enabled }}
{{- $_ := set $implied "reference" (include "streamdrift.reference" .) }}
{{- end }}
{{- if .Values.gpu.enabled }}
{{- $_ := set $implied "device" "cuda" }}
{{- end }}
{{- toYaml (merge (deepCopy .Values.monitor) $implied) }}
{{- end }}

{{/* What the monitor's pods and the job's have in common. */}}
{{- define "streamdrift.pod" -}}
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- if and .Values.fit.enabled (eq .Values.fit.volume.accessMode "ReadWriteOnce") }}
affinity:
  podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "streamdrift.labels" . | nindent 12 }}
{{- end }}
volumes:
  - {name: config, configMap: {name: {{ include "streamdrift.name" . }}}}
  - {name: tmp, emptyDir: {}}
  {{- if .Values.fit.enabled }}
  - {name: reference, persistentVolumeClaim: {claimName: {{ include "streamdrift.name" . }}-reference}}
  {{- end }}
  {{- range .Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The container that fits the reference. Of several replicas, the first to take the lock does it. */}}
{{- define "streamdrift.fit" -}}
{{- $resources := deepCopy .Values.fit.resources }}
{{- if .Values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
{{- end -}}
name: fit
# An upgrade must not fit again, or it would accept whatever the stream holds as normal.
command:
  {{- if .Values.gpu.enabled }}
  - flock
  - {{ printf "%s.lock" (include "streamdrift.reference" .) | quote }}
  {{- end }}
  - sh
  - -c
  - '[ -e "$0" ] || exec streamdrift fit --output "$0" "$@"'
args:
  - {{ include "streamdrift.reference" . | quote }}
  - --config
  - /etc/streamdrift/streamdrift.yml
  {{- range .Values.fit.args }}
  - {{ . | quote }}
  {{- end }}
resources: {{ toJson $resources }}
{{ include "streamdrift.container" . }}
{{- end }}

{{/* Ends inside the list of mounts, so that a caller can add to it. `secrets` are further variables. */}}
{{- define "streamdrift.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - {name: HOME, value: /tmp}
  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  {{- range concat (.secrets | default list) .Values.env }}
  - {{ toJson . }}
  {{- end }}
envFrom: {{ toJson .Values.envFrom }}
volumeMounts:
  - {name: config, mountPath: /etc/streamdrift, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.fit.enabled }}
  - {name: reference, mountPath: /reference}
  {{- end }}
  {{- range .Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
