"""What can be asked of a predictor beside its answers."""
