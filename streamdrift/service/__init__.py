"""`watch` and `replay` as processes: their wiring, loops, checkpoints and store."""
