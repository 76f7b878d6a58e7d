"""The tests that a monitor runs on its windows."""
