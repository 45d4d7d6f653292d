"""The kinds of input, one file for each."""
