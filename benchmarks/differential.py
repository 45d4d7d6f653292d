"""Ranking every OMIM disease for published patients, from HPO's annotations and then with solved cases.

No annotation that cites a patient's paper is used, and no query's excluded terms.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, common_and_rare, print_header, print_row, read, timed
from scipy import sparse

import metamed as mm


def profiles(folder, papers):
    rows = pd.read_csv(folder / "phenotype.hpoa.gz", sep="\t", skiprows=4, dtype=str)
    rows = rows[rows.database_id.str.startswith("OMIM") & rows.reference.str.split(";").map(set(papers).isdisjoint)]
    with tempfile.TemporaryDirectory() as scratch:
        rows.to_csv(file := Path(scratch, "phenotype.hpoa"), sep="\t", index=False)
        return mm.Cohort.read(file, ontology=folder / "hp.obo")


class Baselines:
    """Each scores a patient's term by the best of its ancestors, and adds the terms up."""

    def __init__(self, diseases):
        ontology, self.above = diseases.source.ontology, {}
        self.parents, self.places = ontology.parents, {term: place for place, term in enumerate(ontology.ids)}
        self.places |= {old: self.places[new] for old, new in ontology.aliases.items()}
        entries = {}  # An ancestor gets the highest frequency below it.
        for disease, signs in enumerate(diseases.source.items):
            for share, term in sorted(zip(signs.frequencies, signs.observed, strict=True)):
                entries |= {(up, disease): share for up in self.ancestors(self.places[term])}
        where, shape = tuple(np.array(list(entries)).T), (len(ontology.ids), len(diseases))
        self.shares = sparse.csr_array((np.float32(list(entries.values())), where), shape=shape)

    def ancestors(self, place):
        if place not in self.above:
            self.above[place] = [place, *{up for parent in self.parents[place] for up in self.ancestors(parent)}]
        return self.above[place]

    def scores(self, patients, measure):
        def of(terms):
            known = [self.places[term] for term in terms if term in self.places]
            start = np.zeros(self.shares.shape[1])
            return sum((measure(self.shares[self.ancestors(place)].toarray()).max(axis=0) for place in known), start)

        return np.stack([of(patients.source.load(row)) for row in patients.rows])


def resnik(shares):
    """The information in the most specific shared ancestor, as in Phenomizer (Köhler et al., 2009)."""
    return (shares > 0) * -np.log((shares > 0).mean(axis=1, keepdims=True) + 1e-9)


def likelihood_ratio(shares):
    """The frequency in the disease over that in all, after LIRICAL (Robinson et al., 2020). An ancestor counts half."""
    ratios = shares / (shares.mean(axis=1, keepdims=True) + 1e-9)
    ratios[1:] /= 2
    return np.log(ratios + 0.01)


def hits(scores, ids, patients):
    """The percentage of patients whose disease is first, and among the first ten, averaged over diseases."""
    truth = patients.table.disease_id
    own = scores[np.arange(len(truth)), pd.Index(ids).get_indexer(truth)][:, None]
    better, tied = (scores > own).sum(axis=1), (scores == own).sum(axis=1)
    first, ten = (pd.Series(((top - better) / tied).clip(0, 1)) for top in (1, 10))  # Ties are broken at random.
    return *(100 * each.groupby(truth).mean().mean() for each in (first, ten)), 100 * first.mean()


def ranked(predictor, patients):
    """The two percentages of `hits`, and how far the first disease's stated probability is above the real one."""
    probabilities = predictor.predict_proba(patients)
    ids = [label.rpartition("(")[2].rstrip(")") for label in predictor.classes]
    first, ten, right = hits(probabilities, ids, patients)
    return first, ten, f"{100 * probabilities.max(axis=1).mean() - right:+.1f}"


def some(cohort, count):
    return cohort.take(cohort.table.groupby("disease_id").cumcount() < count)


if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["phenopackets"])
    cohort, (common, _) = read(data, name), common_and_rare(data, name)
    diseases, table = profiles(data / name, cohort.table.pmid), cohort.table
    ids = diseases.table.disease_id
    # The untrained weights were chosen on every second one of the common diseases. The rest are tested.
    is_tested = table.disease_id.isin(set(ids) - set(sorted(set(common.table.disease_id) & set(ids))[::2]))
    is_tested &= table.terms.notna()
    tested, nobody = some(cohort.take(is_tested), 3), cohort.take([])
    learner, seconds = timed(mm.train, others := cohort.take(~table.pmid.isin(table.pmid[is_tested])))
    print(f"{len(diseases):,} diseases; {len(tested)} patients. Trained on {len(others):,} in {seconds:.0f} s.")

    print_header(f"Method, on {len(tested.classes)} diseases", "Top 1", "Top 10", "Stated minus real top 1")
    baselines, predictor = Baselines(diseases), mm.adapt(nobody, learner, descriptions=diseases)
    for title, measure in ("Resnik's similarity", resnik), ("Likelihood ratios", likelihood_ratio):
        print_row(title, *hits(baselines.scores(tested, measure), ids, tested)[:2], "")
    print_row("metamed, untrained", *ranked(mm.adapt(nobody, descriptions=diseases), tested))
    print_row("metamed, trained", *ranked(predictor, tested))
    print(f"rank takes {1000 * timed(predictor.rank, tested)[1] / len(tested):.1f} ms a patient.")

    # Each disease with several papers gets solved cases from its first. Those of the others are tested.
    is_first = table.pmid == table.groupby("disease_id").pmid.transform("first")
    later = some(cohort.take(is_tested & ~table.pmid.isin(table.pmid[is_first])), 3)
    solved = cohort.take(is_first & table.disease_id.isin(later.table.disease_id))
    unhelped = tested.take(~tested.table.pmid.isin(solved.table.pmid) & ~tested.table.label.isin(solved.classes))
    print(f"{len(later.classes)} diseases get solved cases.")
    rest = f"The other {len(unhelped.classes)} diseases: top 1"
    print_header("Solved cases a disease", "Top 1", "Top 10", "Stated minus real top 1", rest, "Top 10")
    for title, count in ("none", 0), ("1", 1), ("up to 5", 5):
        updated = predictor.update(some(solved, count)) if count else predictor
        print_row(title, *ranked(updated, later), *ranked(updated, unhelped)[:2])
