"""Plain data and ports. Nothing here does I/O or imports another layer."""
