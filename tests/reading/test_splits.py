import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tasksets.common.splits import fold_numbers, split_share


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 14), st.integers(0, 2)), min_size=1, max_size=40))
def test_no_unit_is_on_two_sides(rows):
    units, strata = np.array(rows).T
    rest, held = split_share(units, 0.3, 0, strata)
    assert sorted([*rest, *held]) == list(range(len(units))) and not set(units[rest]) & set(units[held])
    assert len(set(zip(units, fold_numbers(units, 3, strata, seed=0), strict=True))) == len(set(units))


def test_each_stratum_gives_its_share():
    strata = np.repeat([0, 1, 2], [20, 4, 3])
    held = split_share(np.arange(27), 0.25, 0, strata, fewest=2)[1]
    assert np.bincount(strata[held], minlength=3).tolist() == [5, 2, 0]
    assert np.bincount(fold_numbers(np.arange(27), 4, strata, seed=1)[strata == 0]).tolist() == [5] * 4
