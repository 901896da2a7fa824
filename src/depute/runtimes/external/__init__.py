"""Children that run in another agent's program: Codex, Cursor, or any that speaks ACP."""
