"""Which machines go, and when."""
