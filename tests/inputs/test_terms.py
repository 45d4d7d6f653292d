import dataclasses
import json

import pandas as pd
import pytest
from cohort_files import OBO, observed, packet, values, write, write_json

import metamed as mm
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.reading.cohorts import read_labelled
from tasksets.sheets.genes import read_genes
from tasksets.sheets.ontology import Ontology, read_ontology

TWO, THREE = "HP:0000002", "HP:0000003"


@pytest.fixture
def obo(tmp_path):
    return write(tmp_path / "hp.obo", OBO.replace("\n", "\r\n"))


def test_the_ontology(obo):
    ontology = read_ontology(obo)
    assert ontology == Ontology(
        ids=["HP:0000001", TWO, THREE],
        names=["All", "Seizure", "Absent speech"],
        parents=[[], [0], [0, 1]],
        aliases={"HP:0000020": TWO, "HP:0000004": TWO, "HP:0000005": TWO},
        version="test/2025-01-01",
        synonyms={"fit": TWO, "convulsion": TWO},
    )
    assert Ontology(**json.loads(json.dumps(dataclasses.asdict(ontology)))) == ontology
    with pytest.raises(InputError, match="OBO"):
        read_ontology(write(obo, "{}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (f"{TWO}|{THREE}|{TWO}", (TWO, THREE)),
        (f"hp_0000002; {THREE}", (TWO, THREE)),
        (f"['{TWO}', '{THREE}']", (TWO, THREE)),
        ([TWO, THREE], (TWO, THREE)),
        (f"{TWO} {THREE}", (TWO, THREE)),
        (f"Seizure ({TWO}), Absent speech ({THREE})", (TWO, THREE)),
        ("seizure; Absent speech", (TWO, THREE)),
        (f"{TWO}, NOT {THREE}", (TWO,)),
        (f"{TWO}|!{THREE}", (TWO,)),
        (f"{TWO}; {THREE} (excluded)", (TWO,)),
        (None, ()),
    ],
)
def test_terms_as_people_write_them(obo, cell, expected):
    cohort = Cohort.read(pd.DataFrame({"label": ["a"], "seen": [cell], "age": [3]}), terms="seen", ontology=obo)
    assert (cohort.kind, observed(cohort)) == ("terms", [expected])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("fits", 'Row 0 .* "fits"'),
        (f"no seizures ({TWO})", "observed or excluded"),
        (f"{THREE}; excluded: {TWO}, HP:0000001", "observed or excluded"),
        ("GO:0000001", "none of the terms"),
    ],
)
def test_terms_in_doubt_are_refused(obo, cell, message):
    with pytest.raises(InputError, match=message):
        Cohort.read(pd.DataFrame({"seen": [cell]}), terms="seen", ontology=obo)


def test_only_long_lists_of_terms_mark_a_copy():
    long = [f"HP:{number:07}" for number in range(12)]
    units = Cohort.read(pd.DataFrame({"HPO terms": [[TWO], [TWO], long, long[::-1]]})).units
    assert units.tolist() == [0, 1, 2, 2]


def test_phenopackets(tmp_path, obo):
    write_json(tmp_path / "a/1.json", packet("one", "Dravet", [TWO], [THREE]))
    old = packet("two", "DRAVET", [TWO, "HP:0009999"], paper="PMID:2")
    old["phenotypic_features"] = [*old.pop("phenotypicFeatures"), {"type": {"id": THREE}, "negated": True}]
    write_json(tmp_path / "a/2.json", old)
    healthy = packet("four", "Dravet", [], paper="")
    healthy["diseases"][0]["excluded"] = True
    family = {"id": "F1", "proband": packet("three", "Dravet", [THREE], paper=""), "relatives": [healthy]}
    write_json(tmp_path / "b/family.json", family)
    write_json(tmp_path / "settings.json", {"colour": "red"})
    cohort = Cohort.read(tmp_path, ontology=obo)
    assert observed(cohort) == [(TWO,), (TWO, "HP:0009999"), (THREE,), ()]
    assert values(cohort.table.patient) == ["one", "two", "three", "four"]
    assert values(cohort.table.group) == ["PMID:1", "PMID:2", "F1", "F1"]
    assert values(cohort.table.label) == ["Dravet", "Dravet", "Dravet", None]
    assert all(said in " ".join(cohort.reading.notes) for said in ("settings.json", "HP:0009999"))


def test_all_damaged_packets_are_named(tmp_path):
    write_json(tmp_path / "good.json", packet("one", "Dravet", [TWO]))
    write(tmp_path / "cut.json", '{"id": ')
    write_json(tmp_path / "odd.json", {"id": "x", "phenotypicFeatures": ["Seizure"]})
    with pytest.raises(InputError, match=r"(?s)cut\.json.*odd\.json"):
        Cohort.read(tmp_path)


@pytest.mark.slow
def test_the_published_patients(data):
    cohort = Cohort.read(data / "phenopackets/patients.csv", group="pmid", terms="terms")
    diseases = cohort.table.assign(unit=cohort.units).groupby("label")
    assert (diseases.unit.nunique() > 1).sum() == (diseases.pmid.nunique() > 1).sum() == 363
    packets, rows = Cohort.read(data / "phenopackets/examples"), pd.Index(cohort.table.patient)
    same = cohort.take(rows.get_indexer(packets.table.patient))
    assert packets.table[["label", "group"]].equals(same.table[["label", "group"]])
    assert packets.source.keys(packets.rows) == same.source.keys(same.rows)


def test_a_patient_with_no_known_term_is_flagged(obo):
    predictor = mm.adapt(Cohort.read(pd.DataFrame({"terms": [TWO, THREE], "label": ["a", "b"]}), ontology=obo))
    patients = pd.DataFrame({"terms": ["", f"NOT {TWO}", "HP:0009999", f"{TWO}|HP:0009999", TWO]})
    encoder = predictor.learner.encoder
    assert list(map(bool, encoder.doubts(encoder.read(patients)))) == [True, True, True, False, False]
    assert predictor.unusual(patients)[:3].all()


SIGNS = {118: "Phenotypic abnormality", 11: "Ataxia", 12: "Tremor, resting", 13: "Short stature", 14: "Myopia"}


@pytest.fixture(scope="module")
def differential(tmp_path_factory):
    stanzas = [f"id: HP:{number:07}\nname: {name}\nis_a: HP:0000118" for number, name in SIGNS.items()]
    stanzas.append("id: HP:0000006\nname: Dominant inheritance")
    obo = write(tmp_path_factory.mktemp("hpo") / "hp.obo", "".join(f"[Term]\n{each}\n" for each in stanzas))
    return mm.adapt(Cohort.read(pd.DataFrame({"terms": ["Ataxia", "Myopia"], "label": ["a", "b"]}), ontology=obo))


def numbers(cohort):
    """Each patient's terms by their numbers, which are negative for the excluded ones."""
    signs = cohort.source.items
    return [[int(t[3:]) for t in each.observed] + [-int(t[3:]) for t in each.excluded] for each in signs]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("HP:0000011, Tremor, resting, myopia", [[11, 12, 14]]),
        ("Tremor, resting (HP:0000012), Myopia", [[12, 14]]),
        ("Myopia, NOT Tremor, resting, not HP:0000011", [[14, -12, -11]]),
        ("Myopia, HP:0000011, absent", [[14, -11]]),
        (["Ataxia", "Tremor, resting"], [[11, 12]]),
        (["Ataxia, Myopia", "Short stature"], [[11, 14], [13]]),
        ([{"terms": "Ataxia", "excluded": "Myopia"}, {"terms": "Myopia", "excluded": "moved"}], [[11, -14], [14]]),
    ],
)
def test_names_and_ids_in_one_list_all_count(differential, typed, expected):
    assert numbers(differential.read(typed)) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["Ataxxia", "Miopia"], r"Ataxia \(HP:0000011\)"),
        ("HP:0000011, miopia", r"Myopia \(HP:0000014\)"),
        ("HP:0000011 and Myopia", "that of HP:0000014"),
        ("NOT Ataxia, Myopia", "observed or excluded"),
        ("packets", "no file or folder"),
    ],
)
def test_no_sign_is_dropped_unsaid(differential, typed, message):
    with pytest.raises(InputError, match=message):
        differential.read(typed)


def test_what_is_not_scored_as_written_is_noted(differential):
    cohort = differential.read({"terms": "Ataxia|Dominant inheritance", "excluded_terms": "Ataxia", "Gene": "ATM"})
    assert numbers(cohort) == [[11, 6]] and cohort.column("genes").tolist() == ["ATM"]
    assert all(word in " ".join(cohort.reading.notes) for word in ("HP:0000011", "Dominant inheritance", '"Gene"'))
    assert differential.unusual(["Dominant inheritance"]).all()


def test_solved_cases_may_name_their_signs(differential):
    solved = pd.DataFrame({"terms": ["Short stature"], "label": ["b"]})
    updated = differential.update(read_labelled(solved, differential.learner.encoder.schema))
    assert updated.predict(["Short stature"]) == ["b"]


def test_signs_are_suggested_as_they_are_typed(differential):
    ontology = differential.learner.encoder.ontology
    assert [name for _, name in ontology.completions("a")] == ["Ataxia", "Phenotypic abnormality"]
    assert ontology.completions("rest tre") == ontology.completions("hp:0000012") == [("HP:0000012", SIGNS[12])]
    assert ontology.completions(" ") == ontology.completions("(") == []


def test_a_sign_that_was_ever_seen_is_observed(tmp_path):
    cohort = Cohort.read(write_json(tmp_path / "p.json", packet("one", "Dravet", [TWO], [TWO, THREE])))
    assert numbers(cohort) == [[2, -3]]


def test_the_table_of_genes(tmp_path):
    lines = ["ncbi_gene_id gene_symbol disease_id", "1 C9orf72 OMIM:1", "1 C9orf72 ORPHA:2", "2 - OMIM:3"]
    assert read_genes(write(tmp_path / "g", "\n".join(lines).replace(" ", "\t"))) == {"C9ORF72": {"OMIM:1", "ORPHA:2"}}
    with pytest.raises(InputError, match="gene_symbol"):
        read_genes(write(tmp_path / "g", "a\tb\n1\t2\n"))
