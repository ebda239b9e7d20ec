"""Files as content: snapshots of folders, and the store that holds them."""
