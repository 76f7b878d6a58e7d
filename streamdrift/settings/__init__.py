"""Every option, defined once for flags, YAML, Python and the docs."""
