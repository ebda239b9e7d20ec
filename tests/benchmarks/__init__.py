"""Timings, which no test asserts. Run with scripts/benchmark."""
