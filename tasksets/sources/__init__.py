"""A source holds a cohort's inputs, or the way to load them. One file per kind."""
