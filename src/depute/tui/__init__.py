"""The terminal UI: a thin face on a Session and its events."""
