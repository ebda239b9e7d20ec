"""Copies to and from a node, with rsync's results and by content. The node needs no rsync."""
