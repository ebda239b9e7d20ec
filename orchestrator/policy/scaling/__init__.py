"""Which machines to launch."""
