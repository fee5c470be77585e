"""Questions about runs: which runs to read for one, and what the answers add up to."""
