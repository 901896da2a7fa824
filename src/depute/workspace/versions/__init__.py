"""A folder over time: snapshots, who changed what, worktrees, merges and undo."""
