"""Encoders of signals and of notes."""
