"""Connectors for streamdrift: Kafka, files and memory."""
