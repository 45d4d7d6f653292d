"""Samplers choose the rows of an episode, and load nothing."""
