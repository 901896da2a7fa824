"""Shell commands: what a command line runs, whether it only observes, and the verdict on it."""
