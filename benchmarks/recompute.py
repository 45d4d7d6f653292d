"""Time and peak memory of second-order MAML with a long inner loop: a Conv-4 at 84 pixels, on synthetic pictures."""

import numpy as np
from common import print_header, print_row, timed
from processes import apart, peak_gigabytes

import metamed as mm


def measure(steps, recompute):
    pictures = np.random.default_rng(0).random((50, 3, 84, 84), "float32")
    cohort = mm.Cohort.from_arrays(pictures, np.arange(50) % 5)
    learner = mm.MAML(mm.Conv4(width=32), inner_steps=steps, recompute=recompute).setup(cohort)
    episode = mm.ClassEpisodes(cohort, ways=5, shots=5, queries=5)[0]
    return timed(lambda: learner.loss(episode).backward())[1], peak_gigabytes()


if __name__ == "__main__":
    print_header("Inner steps", "Seconds", "Peak, GB", "Recomputing: seconds", "Peak, GB")
    for steps in (5, 50):
        print_row(steps, *apart(measure, steps, False), *apart(measure, steps, True))
