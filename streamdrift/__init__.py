"""Streaming drift detection."""
