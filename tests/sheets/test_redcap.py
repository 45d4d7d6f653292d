import pytest
from cohort_files import values, write

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

RAW = "study_code,redcap_repeat_instrument,redcap_repeat_instance,diagnosis,age,crp,labs_complete,dose,drugs_complete\n"
LABELLED = "Code,Repeat Instrument,Repeat Instance,diagnosis,age,crp,Complete?,dose,Complete?\n"
FORMS = "1,,,flu,40,,,,\n1,labs,1,,,5,2,,\n1,labs,2,,,7,0,,\n1,drugs,1,,,,,100,2\n2,,,gout,60,,,,\n"


def rows(cohort):
    columns = (cohort.table.patient, cohort.table.label, *(column for _, column in cohort.source.frame.items()))
    return list(zip(*map(values, columns), strict=True))


@pytest.mark.parametrize("header", [RAW, LABELLED])
def test_each_instance_of_a_form_has_its_record_s_other_values(tmp_path, header):
    cohort = Cohort.read(write(tmp_path / "a.csv", header + FORMS))
    assert rows(cohort) == [("1", "flu", 40, 5, 100), ("1", "flu", 40, 7, 100), ("2", "gout", 60, None, None)]
    assert "5 rows" in cohort.reading.notes[0]


def test_two_forms_that_both_repeat_are_not_paired_by_guess(tmp_path):
    with pytest.raises(InputError, match=r'record "1" .* "labs", "drugs"'):
        Cohort.read(write(tmp_path / "a.csv", RAW + FORMS + "1,drugs,2,,,,,200,2\n"))


def test_what_one_event_asks_for_belongs_to_the_record_and_the_rest_to_each_visit(tmp_path):
    text = """record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,outcome,age,crp,pulse
1,enrolment_arm_1,,,,40,,
1,first_arm_1,,,,,5,70
1,later_arm_1,,1,,,6,
1,later_arm_1,,2,,,7,80
1,end_arm_1,,,well,,,
2,enrolment_arm_2,,,,60,,
2,end_arm_2,,,ill,,,
"""
    assert rows(Cohort.read(write(tmp_path / "a.csv", text))) == [
        ("1", "well", 40, 5, 70),
        ("1", "well", 40, 6, None),
        ("1", "well", 40, 7, 80),
        ("2", "ill", 60, None, None),
    ]


def test_another_sheet_s_events_stay_as_they_are(tmp_path):
    text = "patient,Event Name,x\np,fall,1\np,fit,\n"
    assert values(Cohort.read(write(tmp_path / "a.csv", text)).source.frame["x"]) == [1, None]
