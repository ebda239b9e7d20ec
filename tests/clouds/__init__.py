"""Emulated clouds for the real SDKs, with a lab host behind every instance."""
