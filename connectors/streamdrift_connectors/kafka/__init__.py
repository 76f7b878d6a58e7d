"""Kafka as a source of records and as a sink. A client library is imported only when something connects."""

from streamdrift_connectors.kafka.sinks import KafkaDeadLetters, KafkaSink
from streamdrift_connectors.kafka.source import KafkaSource

__all__ = ["KafkaDeadLetters", "KafkaSink", "KafkaSource"]
