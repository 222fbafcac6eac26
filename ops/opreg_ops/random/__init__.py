"""Random numbers from a key."""
