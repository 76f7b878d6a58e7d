"""`replay`: a log, read to its end."""
