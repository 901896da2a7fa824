"""Where a run's work is done, other than in the engine's own loop."""
