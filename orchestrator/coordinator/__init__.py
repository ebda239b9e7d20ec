"""The loop that observes, decides and dispatches."""
