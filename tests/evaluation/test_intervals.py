import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_intervals_cover_the_true_figure_with_twenty_patients_a_class():
    """A short run of the simulation in benchmarks/. With 60 cohorts, 95% shows as 87 to 100."""
    coverage = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "intervals.py"))["coverage"]
    held = coverage(cohorts=60, pictures=2, shots=5, count=60)
    assert held.min() >= 87 and held.mean() < 99
