"""Rank diseases that have no patient yet by their profiles, and add the first patient. All of it is synthetic."""

import tempfile
from pathlib import Path

import pandas as pd

import metamed as mm

PARENTS = {"seizure": "", "focal seizure": "seizure", "ataxia": "", "short stature": "", "cataract": "", "rash": ""}
IDS = {name: f"EX:{number:07}" for number, name in enumerate(PARENTS)}

with tempfile.TemporaryDirectory() as folder:
    ontology = Path(folder, "example.obo")  # For real patients, the Human Phenotype Ontology's hp.obo.
    links = {name: f"is_a: {IDS[parent]}\n" if parent else "" for name, parent in PARENTS.items()}
    ontology.write_text("".join(f"[Term]\nid: {IDS[name]}\nname: {name}\n{links[name]}\n" for name in PARENTS))

    def read(terms):
        return mm.Cohort.read(
            pd.DataFrame(terms.items(), columns=["disease", "terms"]), terms="terms", ontology=ontology
        )

    profiles = read({"syndrome A": "seizure|ataxia", "syndrome B": "short stature|cataract", "syndrome C": "rash"})
    predictor = mm.adapt(profiles.take([]), descriptions=profiles)
    patient = [[IDS["focal seizure"], IDS["cataract"], IDS["ataxia"]]]
    print("from the profiles:", predictor.rank(patient)[0][0])

    predictor = predictor.update(read({"syndrome B": "focal seizure|cataract|ataxia"}))
    print("after a patient like this one proved to have B:", predictor.rank(patient)[0][0])
