"""How answers reach a monitor: from a command, from a log of them, and from other replicas."""
