"""Prove that an env factory works in a spawned worker, or say exactly why it does not."""
