"""The types of label, one file for each."""
