"""Turns a Ray cluster file into one frozen ClusterSpec, with diagnostics."""
