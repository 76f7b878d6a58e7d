"""Kafka as a source of records and as a sink. A client library is imported only when something connects."""
