"""Connectors for streamdrift: Kafka, files and memory."""

from streamdrift_connectors.locations import batches, is_kafka, is_pipe, open_dead_letters, open_sink, open_source

__all__ = ["batches", "is_kafka", "is_pipe", "open_dead_letters", "open_sink", "open_source"]
