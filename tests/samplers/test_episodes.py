import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from toys import blobs

import metamed as mm


@given(seed=st.integers(0, 10**6), shots=st.integers(1, 3), people=st.integers(25, 60), interpolate=st.booleans())
def test_no_patient_or_copy_is_on_both_sides(seed, shots, people, interpolate):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(120, 3))
    inputs[:5] = inputs[5:10]
    cohort = mm.Cohort.from_arrays(inputs, np.arange(120) % 4, patients=rng.integers(people, size=120))
    patients = cohort.table.patient.to_numpy()
    for sides in mm.ClassEpisodes(cohort, ways=2, shots=shots, count=5, seed=seed, interpolate=interpolate):
        support, query = (
            np.concatenate([side.rows, side.blend[0].rows if side.blend else side.rows]) for side in sides
        )
        assert not set(patients[support]) & set(patients[query])
        assert not set(inputs[support, 0]) & set(inputs[query, 0])
        assert sides.support.y.sum(0).tolist() == [shots] * 2 and sides.query.y.sum(0).min() >= 1
        for side in sides:
            assert [side.classes[label] for label in side.labels] == cohort.table.label[side.rows].tolist()
        assert len(set(patients[sides.support.rows[:shots]])) == shots


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_an_episode_depends_on_its_seed_and_index_alone():
    episodes = mm.ClassEpisodes(blobs(), ways=(2, 4), shots=(1, 3), count=6, seed=3)
    expected = [episodes[index].query.inputs for index in reversed(range(6))][::-1]
    for workers in (0, 2):
        loaded = DataLoader(episodes, batch_size=None, num_workers=workers)
        assert all(torch.equal(episode.query.inputs, inputs) for episode, inputs in zip(loaded, expected, strict=True))
    assert episodes.over(episodes.cohort, seed=4)[0].query.rows.tolist() != episodes[0].query.rows.tolist()


def test_a_slice_is_not_taken_for_one_episode():
    with pytest.raises(TypeError, match="slice"):
        mm.ClassEpisodes(blobs())[:3]


def test_ranges_and_unequal_shots():
    drawn = [
        e.support.y.sum(0).tolist()
        for e in mm.ClassEpisodes(blobs(), ways=(2, 4), shots=(1, 3), unequal=True, count=60)
    ]
    assert {len(shots) for shots in drawn} == {2, 3, 4}
    assert {count for shots in drawn for count in shots} == {1, 2, 3}
    assert any(len(set(shots)) > 1 for shots in drawn)


def test_every_row_is_as_likely_to_be_an_example():
    rows = np.concatenate([e.support.rows for e in mm.ClassEpisodes(blobs(2, 10), shots=2, count=1500)])
    assert np.bincount(rows) / 1500 == pytest.approx(np.full(20, 0.2), abs=0.04)


def test_a_small_class_is_named_and_defaults_shrink():
    cohort = mm.Cohort.from_arrays(np.random.default_rng(0).normal(size=(24, 2)), ["df"] * 4 + ["nv"] * 20)
    with pytest.raises(
        mm.InputError, match=r'Class "df" has 4 patients, and 5 shots with 1 query need 6\. Use shots=3'
    ):
        mm.ClassEpisodes(cohort, shots=5)
    with pytest.raises(mm.InputError, match="Use ways=2"):
        mm.ClassEpisodes(cohort, ways=3)
    assert mm.ClassEpisodes(cohort)[0].support.y.sum(0).tolist() == [3, 3]


@pytest.mark.parametrize("options", [{"shots": 0}, {"ways": 1}, {"ways": (3, 2)}, {"shots": 1.5}, {"augment": "x"}])
def test_wrong_options_are_refused(options):
    with pytest.raises(mm.InputError, match=next(iter(options))):
        mm.ClassEpisodes(blobs(), **options)


def test_site_episodes_stay_within_a_site():
    cohort = blobs(sites=3)
    seen = set()
    for support, query in mm.SiteEpisodes(cohort, shots=(1, 2), count=20):
        (site,) = {*support.cohort.table.site, *query.cohort.table.site}
        seen.add(site)
        assert sorted(support.classes) == list(cohort.classes)
    assert seen == {"s0", "s1", "s2"}


def test_combined_cohorts_give_episodes_of_one_data_set():
    both = mm.Cohort.combine({"a": blobs(3), "b": blobs(3, seed=1)})
    sets = [{name[0] for name in e.support.classes} for e in mm.ClassEpisodes(both, within="dataset", count=20)]
    assert {"".join(each) for each in sets} == {"a", "b"}


def test_rotations_and_colours_make_classes(lesions):
    support, query = mm.ClassEpisodes(lesions, ways=40, shots=1, queries=1, rotations=True, colours=True)[0]
    assert support.views == query.views and len(set(support.views)) > 6
    for picture, row, view in zip(support.inputs, support.rows, support.views, strict=True):
        original = mm.read_image(lesions.source.locations[row])
        assert np.array_equal(picture.movedim(0, -1), np.rot90(np.roll(original, view.hue, axis=2), view.turns))


@pytest.mark.parametrize("modality", ["dermoscopy", "microscopy", "fundus", "radiograph", "drawing"])
def test_views_are_repeatable_and_reach_the_learner(lesions, modality):
    episode = mm.ClassEpisodes(lesions, ways=2, shots=5, augment=modality)[0]
    plain = mm.ClassEpisodes(lesions, ways=2, shots=5)[0]
    changed = (episode.support.inputs != plain.support.inputs).flatten(1).any(1)
    assert changed.tolist() == [view.number > 0 for view in episode.support.views] and changed.any()
    assert torch.equal(mm.ProtoNet("conv4").setup(lesions).prepare(episode).support.inputs, episode.support.inputs)


def test_interpolated_classes_are_blends():
    cohort = blobs()
    support = mm.ClassEpisodes(cohort, interpolate=1.0)[0].support
    partners, weights = support.blend
    own, other = (torch.tensor(cohort.source.array[each.rows]) for each in (support, partners))
    assert torch.allclose(support.inputs, ((1 - weights[:, None]) * own + weights[:, None] * other).float(), atol=1e-6)


def test_superpixel_episodes_reach_a_worker_by_pickle():
    episodes = mm.SuperpixelEpisodes(
        mm.Cohort.from_arrays(np.random.default_rng(0).random((2, 32, 32))), count=3, seed=4
    )
    copy = pickle.loads(pickle.dumps(episodes))
    assert len(copy) == 3
    assert np.array_equal(copy[1].query.cohort.source.points, episodes[1].query.cohort.source.points)
