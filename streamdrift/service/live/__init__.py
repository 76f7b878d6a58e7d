"""`watch`: monitors that follow live sources, and go on after a restart."""
