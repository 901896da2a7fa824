"""What stands between a run's work and its result: worktrees, checks, merges and attempts."""
