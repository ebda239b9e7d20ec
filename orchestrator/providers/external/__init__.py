"""Classes that are written against Ray's NodeProvider."""
