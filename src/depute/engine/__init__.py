"""The loop, the gate, the context window, the run tree and receipts."""
