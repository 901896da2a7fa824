"""Settings and Session: the only place that wires the layers together."""
