"""Encoders that are built around another."""
