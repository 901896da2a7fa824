"""Settings from every level, and the trust that decides how much a project may set."""
