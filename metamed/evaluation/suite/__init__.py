"""Several learners on several data sets, in one table."""

from metamed.evaluation.suite.run import run_suite

__all__ = ["run_suite"]
