"""What the structure of a run shows."""
