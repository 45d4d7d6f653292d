"""Learners in which a network reads the support set."""
