"""HPO's phenotype.hpoa, and the terms that people write."""

import gzip

import pandas as pd
import pytest
from cohort_files import HPOA, OBO, annotations, observed, packet, write, write_json

import metamed as mm
from tasksets.sheets.terms import Signs

ONE, TWO, THREE = "HP:0000001", "HP:0000002", "HP:0000003"
MORE = """
[Term]
id: HP:0000006
name: Ataxia
synonym: "Unsteady \\"gait\\"" EXACT layperson []
synonym: "Clumsiness" RELATED []
is_a: HP:0000001

[Term]
id: HP:0000007
name: obsolete Wobble
is_obsolete: true
consider: HP:0000006
"""


@pytest.fixture
def obo(tmp_path):
    return write(tmp_path / "hp.obo", OBO + MORE)


@pytest.mark.parametrize(
    ("lines", "share"),
    [
        ([("", "")], 0.5),
        ([("", "7/9")], 7.5 / 10),
        ([("", "1/1"), ("", "0/8"), ("", "HP:0040280")], 1.5 / 10),
        ([("", "12.5%")], 0.125),
        ([("", "HP:0040281"), ("", "HP:0040283")], (0.895 + 0.17) / 2),
        ([("", "0/2"), ("", "")], 0.5),
        *(([line], 0) for line in [("", "0/44"), ("", "0%"), ("", "HP:0040285"), ("NOT", ""), ("NOT", "3/3")]),
    ],
)
def test_frequencies(tmp_path, lines, share):
    rows = [("A", "", TWO, "100%", "P"), *(("A", qualifier, THREE, often, "P") for qualifier, often in lines)]
    (signs,) = mm.Cohort.read(write(tmp_path / "phenotype.hpoa", annotations(*rows))).source.items
    assert signs[:2] == (((TWO, THREE), ()) if share else ((TWO,), (THREE,)))
    assert signs.frequencies == pytest.approx([1, share][: len(signs.observed)])


def test_aspects_and_compression(tmp_path):
    text = annotations(("A", "", TWO, "", "P"), ("A", "", THREE, "", "I"), ("B", "", THREE, "", "C"))
    (file := tmp_path / "phenotype.hpoa.gz").write_bytes(gzip.compress(text.encode()))
    diseases = mm.Cohort.read(file)
    assert (diseases.classes, observed(diseases)) == (("A (OMIM:a)",), [(TWO,)])
    assert all(said in " ".join(diseases.reading.notes) for said in ("2025-01-02", "OMIM:b"))
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(mm.InputError, match="damaged"):
        mm.Cohort.read(file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *(("3/4", wrong, f'Line 3 .*"{wrong}"') for wrong in ("5/4", "0/0", "120%", "often")),
        ("hpo_id", "term", "lacks one of the columns"),
        (f"{THREE}\t\tP", "HP:00", "Line 4"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(mm.InputError, match=message):
        mm.Cohort.read(write(tmp_path / "phenotype.hpoa", HPOA.replace(old, new)))


@pytest.mark.slow
def test_the_published_annotations(data):
    diseases = mm.Cohort.read(data / "phenopackets/phenotype.hpoa.gz", ontology=data / "phenopackets/hp.obo")
    predictor = mm.adapt(diseases.take([]), descriptions=diseases)
    signs = ["Ectopia lentis", "Aortic root aneurysm", "Arachnodactyly", "Tall stature", "Pectus excavatum"]
    assert "Marfan syndrome (OMIM:154700)" in [line.label for line in predictor.rank(signs, top=10)[0]]


def test_three_ways_to_exclude_a_term(tmp_path, obo):
    frames = (
        {"terms": [f"{TWO}|NOT {THREE}"]},
        {"terms": ["seizure; not Absent speech"]},
        {"terms": [TWO], "Excluded terms": ["Absent speech"], "excluded": ["withdrew consent"]},
    )
    for source in (*map(pd.DataFrame, frames), write_json(tmp_path / "a.json", packet("a", "A", [TWO], [THREE]))):
        assert mm.Cohort.read(source, ontology=obo).source.items == [Signs((TWO,), (THREE,))]
    ignoring = mm.Cohort.read(pd.DataFrame(frames[2]), ontology=obo, ignore="Excluded terms")
    assert ignoring.source.items == [Signs((TWO,))]


def test_names_synonyms_and_old_terms_at_prediction(tmp_path, obo):
    diseases = mm.Cohort.read(write(tmp_path / "phenotype.hpoa", HPOA), ontology=obo)
    mm.adapt(diseases.take([]), descriptions=diseases).save(tmp_path / "p")
    obo.unlink()
    predictor = mm.load(tmp_path / "p")
    assert observed(predictor.read(['unsteady "gait"', "Convulsion"])) == [("HP:0000006", TWO)]
    notes = " ".join(predictor.read("HP:0000004|HP:0000007|HP:0000099").reading.notes)
    for said in (f"HP:0000004 by Seizure ({TWO})", "HP:0000007, for which consider Ataxia", "HP:0000099"):
        assert said in notes
    for wrong, message in ("Siezures", rf"nearest.*Seizure \({TWO}\)"), ("Clumsiness", "Clumsiness"):
        with pytest.raises(mm.InputError, match=message):
            predictor.predict(["Ataxia", wrong])
