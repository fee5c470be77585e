"""Write a fix and prove it: datasets, replay, the search for an edit, and the brief.

Only `datasets`, `brief` and `proposals` read a store. The rest runs where the caller is, so a server never
calls a user's agent.
"""
