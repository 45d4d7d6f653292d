"""Readers turn files into cohorts and inputs."""
