"""The lives of incidents and breaks, which open, gain signals and close, and their events."""
