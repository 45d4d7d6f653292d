"""Figures, intervals, and the report that shows them."""
