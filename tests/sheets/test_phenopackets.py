import pandas as pd
import pytest
from cohort_files import observed, packet, values, write, write_json

from tasksets.cohort import Cohort
from tasksets.sheets.ontology import read_ontology

TERM = "HP:0000002"


@pytest.fixture
def table(tmp_path):
    return lambda document: Cohort.read(write_json(tmp_path / "packets.json", document)).table


@pytest.mark.parametrize(
    ("statuses", "label"),
    [(["SOLVED", 3, "COMPLETED", 2], "Marfan"), (["UNKNOWN_PROGRESS", 0, None, "IN_PROGRESS", 1, 4, 99], None)],
)
def test_an_enum_means_the_same_by_name_by_number_and_by_default(table, statuses, label):
    diagnosis = {"disease": {"id": "OMIM:154700", "label": "Marfan"}}
    packets = [
        {
            "id": f"p{place}",
            "subject": {"sex": 2},
            "interpretations": [{"diagnosis": diagnosis, "progress_status": each}],
        }
        for place, each in enumerate(statuses)
    ]
    found = table(packets)
    assert (set(values(found.label)), set(found.sex)) == ({label}, {"male"})


def test_null_is_a_field_that_is_not_there(table):
    whole = packet("one", "Dravet", [TERM]) | dict.fromkeys(["interpretations", "metaData", "proband", "members"])
    whole["phenotypicFeatures"][0]["excluded"] = whole["subject"]["sex"] = None
    assert values(table(whole).loc[0, ["patient", "label", "terms", "sex"]]) == ["one", "Dravet", TERM, None]


def test_relatives_share_a_group_whatever_they_cite(table):
    sisters = [packet("", "Dravet", [TERM], paper=paper) for paper in ("", "PMID:2")]
    family = {"id": "F", "proband": packet("one", "Dravet", [TERM]), "relatives": sisters}
    found = table(
        [family, packet("two", "Dravet", [TERM], paper="PMID:2"), packet("three", "Rett", [], paper="PMID:3")]
    )
    assert (found.patient.nunique(), values(found.group)) == (5, ["PMID:1"] * 4 + ["PMID:3"])


OBO = r"""! A remark
[Term]
id: HP:0000001! root
name:	All {source="a } b", by="c"} ! the "root"

[Term] ! another
id: Orphanet:558
name: Marfan\, type\W1 \! \{sic\}
is_a: hp:0000001{x="y"}
! is_a: HP:0000009

[Typedef]
id: part_of

[Term]
id: ORPHANET:558
alt_id: Orphanet:1
is_a: HP:0000001
"""


def test_obo_s_comments_escapes_and_prefixes(tmp_path):
    ontology = read_ontology(file := write(tmp_path / "o.obo", OBO))
    assert (ontology.ids, ontology.names) == (["HP:0000001", "ORPHANET:558"], ["All", "Marfan, type 1 ! {sic}"])
    assert (ontology.parents, ontology.aliases) == ([[], [0]], {"ORPHANET:1": "ORPHANET:558"})
    for cells in (["All", "orphanet:558"], ["all", "Marfan, type 1 ! {sic}"]):
        terms = observed(Cohort.read(pd.DataFrame({"terms": cells}), ontology=file))
        assert terms == [("HP:0000001",), ("ORPHANET:558",)]
