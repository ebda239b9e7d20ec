"""The user's side: up, down, and getting the coordinator onto the head."""
