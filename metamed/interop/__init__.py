"""Bridges to learn2learn and scikit-learn."""
