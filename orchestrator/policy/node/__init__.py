"""One node's way to ready, and its repair."""
