"""Probes on windows of panes: `drift` holds them against the reference, and `breaks` against the recent past."""
