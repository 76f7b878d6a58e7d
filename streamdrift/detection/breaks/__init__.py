"""Breaks: steps away from the stream's own recent past. `docs/breaks.md` gives the method."""
