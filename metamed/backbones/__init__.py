"""Frozen networks, and the cache of what they compute."""
