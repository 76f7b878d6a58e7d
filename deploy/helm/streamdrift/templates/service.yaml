apiVersion: v1
kind: Service
metadata:
  name: {{ include "streamdrift.name" . }}
  labels: {{- include "streamdrift.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "streamdrift.labels" . | nindent 4 }}
    app.kubernetes.io/component: monitor
  ports:
    - {name: http, port: 9464, targetPort: http}
