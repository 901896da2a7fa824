"""The folder that agents work in: path guard, sandbox, changes and worktrees."""
