"""Stop a known mistake before the agent makes it."""
