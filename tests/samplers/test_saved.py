import numpy as np
import pandas as pd
import pytest
import torch
from toys import blobs

import metamed as mm
from tasksets.samplers.saved import read_episodes

X = np.random.default_rng(0).normal(size=(40, 20))
SAMPLERS = {
    "classes": lambda: mm.ClassEpisodes(blobs(prefix="=c"), ways=3, shots=(2, 3), count=6),
    "findings": lambda: mm.SampleEpisodes(mm.Cohort.from_arrays(X, X[:, :3] > 0), shots=4, count=6),
    "number": lambda: mm.SampleEpisodes(mm.Cohort.from_arrays(X, X[:, 0]), shots=4, count=6),
    "patient": lambda: mm.PatientEpisodes(
        mm.Cohort.from_arrays(X, X[:, 0], patients=np.arange(40) % 4, times=range(40)), shots=2, count=6
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLERS)
def test_saved_episodes_are_the_same_episodes(kind, tmp_path):
    drawn = SAMPLERS[kind]()
    drawn.save(file := tmp_path / "episodes.csv")
    read = read_episodes(file, drawn.cohort)
    assert (read.ways, read.shots) == (drawn.ways, drawn.shots) and ",=c" not in file.read_text()
    for ours, theirs in zip(drawn, read, strict=True):
        for one, other in zip(ours, theirs, strict=True):
            assert one.rows.tolist() == other.rows.tolist() and one.classes == other.classes
            assert torch.equal(one.y, other.y)
    first, second = (mm.evaluate(each, calibration=False, baselines=False) for each in (drawn, read))
    assert first.figures == second.figures and first.title == second.title


def test_another_cohort_is_refused(tmp_path):
    mm.ClassEpisodes(cohort := blobs(), count=3).save(file := tmp_path / "episodes.csv")
    shifted = mm.Cohort.from_arrays(cohort.source.array + 1, cohort.table.label)
    for other, cause in [
        (shifted, "another digest"),
        (blobs(prefix="d"), "another label"),
        (cohort.take([0]), "no lab"),
    ]:
        with pytest.raises(mm.InputError, match=cause):
            read_episodes(file, other)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([0, 1, 2, 3], "on both sides"), ([0, 2, 4, 5], "2 or more classes"), ([0, 1, 4, "x"], "Row 5 .* no labelled")],
)
def test_another_librarys_episodes_are_checked(rows, cause, tmp_path):
    cohort = mm.Cohort.from_arrays(X[:6], list("ababab"), patients=list("pqprst"))
    frame = pd.DataFrame({"episode": "first", "side": ["support"] * 2 + ["query"] * 2})
    frame.assign(row=[0, 1, 4, 5]).to_csv(file := tmp_path / "theirs.csv", index=False)
    assert read_episodes(file, cohort)[0].query.rows.tolist() == [4, 5]
    frame.assign(row=rows).to_csv(file, index=False)
    with pytest.raises(mm.InputError, match=cause):
        read_episodes(file, cohort)


def test_a_patients_later_record_is_no_example(tmp_path):
    (file := tmp_path / "theirs.csv").write_text("episode,side,row\n0,support,8\n0,query,4\n")
    with pytest.raises(mm.InputError, match="on both sides"):
        read_episodes(file, SAMPLERS["patient"]().cohort)


def test_saving_replaces_only_episodes(tmp_path):
    (file := tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(mm.InputError, match="no sheet of episodes"):
        mm.ClassEpisodes(blobs(), count=1).save(file)
    assert file.read_text() == "path,label\n"
    with pytest.raises(mm.InputError, match="interpolate="):
        mm.ClassEpisodes(blobs(), interpolate=0.5).save(tmp_path / "new.csv")


def test_an_episode_whose_queries_are_of_one_class_takes_no_part_in_the_auroc(tmp_path):
    cohort, file = blobs(2, noise=3), tmp_path / "theirs.csv"
    both = "episode,side,row\n0,support,0\n0,support,1\n" + "".join(f"0,query,{row}\n" for row in range(2, 20))
    aurocs = []
    for text in (both, both + "1,support,0\n1,support,1\n1,query,20\n"):
        file.write_text(text)
        report = mm.evaluate(read_episodes(file, cohort), calibration=False, baselines=False)
        aurocs.append(report.to_frame().set_index("metric").value["AUROC"])
    assert aurocs[0] == pytest.approx(aurocs[1])
