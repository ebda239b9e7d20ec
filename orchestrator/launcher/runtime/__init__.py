"""rayfleet itself, on its way to the head."""
