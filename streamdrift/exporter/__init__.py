"""Prometheus metrics, probes and the status page, all read from finished snapshots."""

from streamdrift.exporter.metrics import Collector
from streamdrift.exporter.server import Server
from streamdrift.exporter.status import Pace, Status

__all__ = ["Collector", "Pace", "Server", "Status"]
