"""Ask the runs a question, and keep it as a monitor."""
