"""Values, ports and errors that every folder shares."""
