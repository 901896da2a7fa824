"""Plain data and ports. Nothing here imports another layer, and only `files` does I/O."""
