"""Using a cluster that runs."""
