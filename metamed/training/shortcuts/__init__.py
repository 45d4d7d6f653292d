"""Quicker ways to differentiate several episodes."""
