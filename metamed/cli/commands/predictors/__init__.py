"""The commands that take a predictor's file."""
