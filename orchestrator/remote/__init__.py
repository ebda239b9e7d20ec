"""Doing things on a node: SSH, detached steps and file sync."""
