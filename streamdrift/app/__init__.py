"""Settings become objects: sources, references and monitors, wired together for the commands."""
