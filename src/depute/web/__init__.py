"""The web console and the HTTP API. Only `accounts` works without the `web` extra."""
