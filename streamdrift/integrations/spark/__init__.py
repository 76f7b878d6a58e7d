"""Spark executors decode, encode and summarise; the driver merges their summaries and decides."""

from streamdrift.integrations.spark.history import replay
from streamdrift.integrations.spark.streaming import Watch, watch

__all__ = ["Watch", "replay", "watch"]
