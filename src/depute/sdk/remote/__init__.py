"""Wiring for both ends of a remote run."""
