"""Kinds of input that run along time or along a page."""
