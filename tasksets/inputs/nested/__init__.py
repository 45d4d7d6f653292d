"""Kinds of input that hold another kind."""
