"""How each type of label is tested."""
