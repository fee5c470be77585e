"""The server store: each kind of node is a label, and each link a relationship."""
