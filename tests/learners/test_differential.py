"""The learner for ontology terms, on a synthetic ontology of 8 organs with 6 signs each."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from cohort_files import annotations, write
from hypothesis import given
from hypothesis import strategies as st
from toys import accuracy, blobs, first

import metamed as mm
from metamed.learners.terms.profiles import Profiles
from metamed.targets import Target
from metamed.testing import check_learner
from tasksets.samplers.wide import WideEpisodes

pytestmark = pytest.mark.slow

PARENTS = {0: None} | dict.fromkeys(range(1, 9), 0) | {sign: sign // 10 for sign in range(10, 90) if sign % 10 < 6}
SIGNS = [term for term in PARENTS if term >= 10]


def hp(*terms):
    return "|".join(f"HP:{term:07}" if term >= 0 else f"NOT HP:{-term:07}" for term in terms)


@pytest.fixture(scope="module")
def obo(tmp_path_factory):
    stanzas = (
        f"[Term]\nid: {hp(term)}\nname: Sign {term}\n" + ("" if up is None else f"is_a: {hp(up)}\n")
        for term, up in PARENTS.items()
    )
    return write(tmp_path_factory.mktemp("ontology") / "hp.obo", "\n".join(stanzas))


def cases(obo, *pairs, **columns):
    rows = [{"label": label, "terms": hp(*terms)} for label, terms in pairs]
    return mm.Cohort.read(pd.DataFrame(rows).assign(**columns), ontology=obo, patient="each-row")


def patients(obo, diseases=12, each=6, seed=0, **columns):
    """Each has 3 of its disease's 5 signs, and up to 2 others. The other 2 of its disease were looked for."""
    rng, pairs = np.random.default_rng(seed), []
    for disease in range(diseases):
        own = rng.choice(SIGNS, 5, replace=False)
        for order in (rng.permutation(own) for _ in range(each)):
            others = [sign for sign in rng.choice(SIGNS, 2) if sign not in order[3:]]
            pairs.append((f"disease {seed}-{disease}", [*order[:3], *others, *-order[3:]]))
    return cases(obo, *pairs, **columns)


@pytest.fixture(scope="module")
def trained(obo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "validation_episodes", 3)
        return mm.train(patients(obo, 30, site=["a", "b"] * 90), steps=25)


@pytest.fixture(scope="module")
def diseases(obo):
    profiles = {
        "A": {10: "9/9", 20: "9/9", 30: "8/9"},
        "B": {10: "9/9", 20: "9/9", 40: "1/9"},
        "C": {50: "", 10: "0/44"},
    }
    lines = [(name, "", hp(term), often, "P") for name, own in profiles.items() for term, often in own.items()]
    return mm.Cohort.read(write(obo.with_name("phenotype.hpoa"), annotations(*lines)), ontology=obo)


@pytest.fixture(scope="module")
def predictor(diseases):
    return mm.adapt(diseases.take([]), descriptions=diseases)


def test_it_keeps_the_contract(obo):
    check_learner("differential", patients(obo))
    with pytest.raises(mm.InputError, match="ontology terms"):
        mm.adapt(blobs(), "differential")


@given(
    rows=st.lists(st.sets(st.sampled_from([*SIGNS, *(-sign for sign in SIGNS)]), max_size=6), min_size=2, max_size=8)
)
def test_profiles_are_the_shares_of_the_examples(obo, predictor, rows):
    rows, encoder = [{15, *row} - {-15} for row in rows], predictor.learner.encoder
    y = torch.eye(2)[torch.arange(len(rows)) % 2]
    inputs = encoder.prepare(encoder.read([hp(*row) for row in rows] + [hp(10, 11)]))[:-1]
    shares = Profiles.unpacked(Profiles.of(encoder, inputs, y).packed()).proportions
    for term in PARENTS:
        below = [sign for sign in SIGNS if term in (sign, sign // 10, 0)]
        have = [any(sign in row for sign in below) for row in rows]
        asked = [any(-sign in row and sign not in row for sign in below) for row in rows]
        for found, flags in (shares.have, have), (shares.asked, asked):
            expected = [np.mean(flags[0::2]), np.mean(flags[1::2])]
            assert found[:, [encoder.index_of(hp(term))]].toarray()[:, 0] == pytest.approx(expected, abs=0.005)


def test_training_learns_what_excluded_terms_tell(obo, trained):
    support, queries = first(patients(obo, 20, seed=1), 1)
    observed = mm.Cohort.read(queries.table[["label"]].assign(terms=[queries.source.load(r) for r in queries.rows]))
    assert accuracy(mm.adapt(support, trained), observed) > accuracy(mm.adapt(support), observed) + 0.05


def test_known_diseases_are_kept_and_added_to(obo, trained, tmp_path):
    known, new = patients(obo, 30), patients(obo, 3, seed=2)
    trained.save(tmp_path / "learner")
    alone = mm.adapt(known.take([]), mm.load(tmp_path / "learner"))
    assert tuple(alone.classes) == known.classes and accuracy(alone, known) > 0.7
    both = mm.adapt(first(new, 3)[0], trained, keep_known=True)
    assert len(both.classes) == 33 and accuracy(both, first(new, 3)[1]) > 0.5 and accuracy(both, known) > 0.7


def test_the_reasons_of_a_ranking(predictor):
    (lines,) = predictor.rank([hp(10, 20)])
    by_name = {line.label[0]: line for line in lines}
    assert lines[2].label == "C (OMIM:c)" and sum(line.probability for line in lines) == pytest.approx(1)
    assert set(by_name["A"].terms) == set(by_name["C"].against) == {"Sign 10", "Sign 20"} and not by_name["C"].terms
    assert by_name["A"].look_for == f"Sign 30 ({hp(30)})"
    best, second, _ = predictor.rank([hp(10, 20, -30)])[0]
    assert (best.label[0], second.against, second.look_for) == ("B", ("NOT Sign 30",), "")
    assert second.probability < by_name["A"].probability
    label, _, terms = copy = pickle.loads(pickle.dumps(second))
    assert (label, terms, copy.against) == (second.label, second.terms, second.against)


def test_a_profile_that_says_not_is_never_for_a_disease(diseases, trained, obo):
    silent = mm.Cohort.read(
        write(obo.with_name("silent.hpoa"), obo.with_name("phenotype.hpoa").read_text().rpartition("\n")[0]),
        ontology=obo,
    )
    for learner in (None, trained):
        denied, unsaid = (mm.adapt(each.take([]), learner, descriptions=each) for each in (diseases, silent))
        assert denied.scores([hp(10)])[0, 2] < unsaid.scores([hp(10)])[0, 2]


def test_no_observed_term_gives_no_diagnosis(predictor, metamed, tmp_path):
    sheet = pd.DataFrame({"patient": ["p", "q", "r"], "terms": ["", hp(-10), hp(50)]})
    assert predictor.predict(sheet) == [None, None, "C (OMIM:c)"]
    assert list(map(len, predictor.rank(sheet))) == [0, 0, 3]
    predictor.save("p.safetensors")
    sheet.to_csv("new.csv", index=False)
    metamed("predict", "p.safetensors", "new.csv", "--top", 2, "--out", "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table[["prediction", "rank 1"]].isna().all(axis=1).tolist() == [True, True, False]
    assert table.unusual[:2].all()
    assert table["rank 2 against"][2] == "Sign 50"


@pytest.mark.parametrize(("label", "columns"), [("c", {}), ("OMIM:c", {}), ("Another name", {"disease_id": "OMIM:c"})])
def test_a_solved_case_helps_its_disease_alone(obo, predictor, label, columns):
    updated = predictor.update(cases(obo, (label, [60, 70]), **columns))
    assert updated.shots == {"A (OMIM:a)": 0, "B (OMIM:b)": 0, "C (OMIM:c)": 1}
    others = [hp(10, 30), hp(20, 40), hp(50, 51)]
    assert updated.predict(others) == predictor.predict(others) == predictor.classes
    assert updated.predict_proba([hp(60, 71)])[0, 2] > 0.2 + predictor.predict_proba([hp(60, 71)])[0, 2]


def test_a_name_that_two_diseases_share_is_refused(obo):
    twins = cases(obo, ("Marfan (OMIM:1)", [10]), ("Marfan (ORPHA:1)", [11]))
    with pytest.raises(mm.InputError, match=r"OMIM:1.*ORPHA:1.*disease_id"):
        mm.adapt(cases(obo, ("Marfan", [10, 11])), descriptions=twins)


@given(seed=st.integers(0, 99))
def test_wide_episodes_keep_papers_apart(seed):
    rng = np.random.default_rng(seed)
    cohort = mm.Cohort.from_arrays(
        rng.normal(size=(60, 2)), rng.integers(15, size=60), patients=rng.integers(25, size=60)
    )
    support, query = WideEpisodes(cohort, seed=seed)[0]
    assert not set(cohort.units[support.rows]) & set(cohort.units[query.rows])
    assert support.y.sum(dim=0).max() <= 5 and support.y.any(dim=0).all() and query.y.any(dim=0).all()
    assert [support.classes[place] for place in query.labels] == query.cohort.table.label.tolist()


def test_wide_validation_keeps_its_shots_beside_a_class_of_two_patients_who_have_other_rows():
    patients = [0, 0, 1, 1, *range(2, 22)]
    cohort = mm.Cohort.from_arrays(np.eye(24), ["small"] * 4 + ["a", "b"] * 10, patients=patients)
    episodes = WideEpisodes(cohort).fitting(cohort)
    assert episodes.shots == (1, 5) and set(episodes[0].support.classes) == {"a", "b", "small"}
