"""Joins traces, diagnosis and memory. The public names are exported by `failgraph` itself."""
