"""The experiments of Failing Loudly, run on streamdrift's own encoders, tests and shifts."""
