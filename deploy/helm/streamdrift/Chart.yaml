apiVersion: v2
name: streamdrift
description: One streamdrift monitor on a Kafka topic
type: application
version: 0.1.0
appVersion: 0.1.0
