"""Private hosts."""
