"""The state folder: one SQLite file for each monitor, written by one process at a time."""
