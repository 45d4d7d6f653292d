"""Ranking diseases that are known only by their phenotype profiles, and then as their first patients arrive.

All 570 profiles are candidates. The patients are those of the diseases whose profile cites none of their papers.
"""

import numpy as np
import pandas as pd
from common import arguments, print_header, print_row, read

import metamed as mm


def shared_terms(profiles, patients):
    """The plain way: the Jaccard index of the two sets of terms, as written."""
    described, observed = ([set(each.source.terms[row]) for row in each.rows] for each in (profiles, patients))
    scores = [[len(own & other) / len(own | other) for other in described] for own in observed]
    return pd.DataFrame(scores, columns=profiles.table.label)


def show(name, scores, patients):
    truth = patients.table.label
    ranks = scores.sample(frac=1, axis=1, random_state=0).rank(axis=1, ascending=False, method="first")
    own = pd.Series(ranks.to_numpy()[np.arange(len(truth)), ranks.columns.get_indexer(truth)])
    by_patient, by_disease = zip(
        *(((own <= top).mean(), (own <= top).groupby(truth).mean().mean()) for top in (1, 10)), strict=True
    )
    print_row(name, len(truth), *(100 * share for share in (*by_patient, *by_disease)))


def rank(name, patients, *args, **options):
    predictor = mm.adapt(*args, **options)
    show(name, pd.DataFrame(predictor.scores(patients).numpy(), columns=predictor.classes), patients)


if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["phenopackets"])
    cohort = read(data, name)
    profiles = mm.Cohort.read(data / name / "disease_profiles.csv", terms="terms", ontology=data / name / "hp.obo")
    common, tested = cohort.split(classes=profiles.table.query("cites_patient_pmid == 'no'").label)
    learner, nobody = mm.train(common), tested.take([])
    print_header("Known of a disease", "Patients", "Top 1", "Top 10", "By disease: top 1", "Top 10")
    show("its profile, by shared terms", shared_terms(profiles, tested), tested)
    rank("its profile, untrained", tested, nobody, descriptions=profiles)
    rank("its profile", tested, nobody, learner, descriptions=profiles)

    # Every disease's first paper supplies the patients that arrive. The tested ones are from other papers.
    arrived = np.isin(cohort.units, pd.Series(cohort.units).groupby(cohort.table.label).first())
    early, later = cohort.take(arrived & cohort.table.label.isin(profiles.classes)), tested.take(~arrived[tested.rows])
    rank("its profile", later, nobody, learner, descriptions=profiles)
    for shots in (1, 3):
        support = early.take(early.table.groupby("label").cumcount() < shots)
        rank(f"its profile, and patients: up to {shots}", later, support, learner, descriptions=profiles)
