"""One HTML page that says what happened: a file for `--report`, and the live page of `watch`."""

from streamdrift.report.history import History
from streamdrift.report.pages import render_comparison, render_fleet, render_monitor

__all__ = ["History", "render_comparison", "render_fleet", "render_monitor"]
