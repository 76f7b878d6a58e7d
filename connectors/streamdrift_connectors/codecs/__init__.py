"""Messages as records."""
