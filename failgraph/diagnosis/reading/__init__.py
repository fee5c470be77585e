"""Read a run as the checks and the judge need it: its calls, values, faults and wording."""
