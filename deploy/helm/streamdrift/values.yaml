# Build the image from deploy/Dockerfile and push it where the cluster can pull it.
image:
  repository: streamdrift
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each replica reads the whole topic and keeps its own state.
replicas: 1

# The monitor's options, as in a configuration file. `source` is required. Its name is by default the release's.
monitor: {}
  # source: kafka://kafka:9092/orders
  # false_alarm_every: 30d
  # harm: [recall=0.05]
  # external_url: https://ops.example.com/drift/${POD_NAME}  # by default the pod's name within the cluster
  # answers: kafka://kafka:9092/streamdrift-answers  # carries an answer to every replica
  # kafka: {security_protocol: SASL_SSL, sasl_plain_password: "${KAFKA_PASSWORD}"}

# A secret of yours that holds the token. It turns on answers over HTTP, and the buttons of the status page.
token:
  secretName: ""
  key: token

# A job fits the reference, unless the volume already holds one of this name. To fit again, choose a new
# name. With `enabled: false` there is no job and no volume: set `monitor.learn`, or mount a `monitor.reference`.
fit:
  enabled: true
  name: initial
  args: [--since, 14d]
  resources:
    requests: {cpu: "1", memory: 2Gi}
  volume:
    size: 1Gi
    storageClass: ""
    # ReadWriteOnce keeps the job and all replicas on one node. ReadWriteMany lets them spread.
    accessMode: ReadWriteOnce

state:
  size: 5Gi
  storageClass: ""

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}

# Needs an image built with EXTRAS=torch. There is then no job: a monitor's pod fits on its own GPU before it starts.
gpu:
  enabled: false
  resource: nvidia.com/gpu

# For secrets, certificates and models. They reach the job too.
env: []
envFrom: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []

# These two need the Prometheus Operator. The rules cover every monitor, so enable them in one release only.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
