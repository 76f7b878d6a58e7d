"""The state folder: one SQLite file for each monitor, written by one process at a time."""

from streamdrift.store.database import Archive, Store, monitors_in

__all__ = ["Archive", "Store", "monitors_in"]
