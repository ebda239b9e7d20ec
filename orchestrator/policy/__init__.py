"""Pure decisions: from the view and the time to what should happen next."""
