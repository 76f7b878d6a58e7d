# docker compose -f deploy/compose/compose.yml up --build
# A demonstration: nothing has a password, so every port is bound to this machine alone.
name: streamdrift

x-streamdrift: &streamdrift
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment: {BROKER: "kafka:9092", TOPIC: orders}

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_RETENTION_HOURS: 6
    healthcheck:
      # Healthy once the topic exists.
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic orders
      interval: 15s
      timeout: 30s
      retries: 10

  producer:
    <<: *streamdrift
    entrypoint: [python, /demo/producer.py]
    volumes: ["./producer.py:/demo/producer.py:ro"]
    depends_on: {kafka: {condition: service_healthy}}

  streamdrift:
    <<: *streamdrift
    # The buttons of the status page are on if STREAMDRIFT_TOKEN is set. streamdrift itself fills it into the flag.
    command: >-
      watch --config /demo/streamdrift.yml --state /var/lib/streamdrift/state
      --listen 0.0.0.0:9464 --external-url http://127.0.0.1:9464
      ${STREAMDRIFT_TOKEN:+--token=$${STREAMDRIFT_TOKEN}}
    environment: {BROKER: "kafka:9092", TOPIC: orders, STREAMDRIFT_TOKEN: "${STREAMDRIFT_TOKEN:-}"}
    volumes: ["./streamdrift.yml:/demo/streamdrift.yml:ro", "state:/var/lib/streamdrift"]
    ports: ["127.0.0.1:9464:9464"]
    depends_on: {kafka: {condition: service_healthy}}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes: ["../alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamdrift.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/streamdrift.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  state:
