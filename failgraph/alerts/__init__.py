"""Find what an owner should hear of, and deliver it."""
