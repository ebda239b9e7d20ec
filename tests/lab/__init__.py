"""Hosts with real sshd and real Ray, in namespaces that have no route out."""
