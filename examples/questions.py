"""Answer questions about pictures. It needs the extra `questions`. The pictures are synthetic."""

import tempfile
from pathlib import Path

import pandas as pd

import metamed as mm

QUESTIONS = {"Does the lesion have stripes?": "striped", "Is its outline lobed?": "lobed", "Are there dots?": "dotted"}

with tempfile.TemporaryDirectory() as folder:
    table = mm.synthetic_lesions(folder, patients=6, size=64).table.drop_duplicates("patient")
    asked = pd.concat(
        table.assign(question=question, label=table.label.str.contains(word).map({True: "yes", False: "no"}))
        for question, word in QUESTIONS.items()
    )
    known, others = mm.Cohort.read(asked, files=folder).split(share=0.3)  # A picture stays on one side.

    for name, encoder in {"question alone": mm.Question(sees=False), "with the picture": mm.Question()}.items():
        predictor = mm.adapt(known, mm.train(known, encoder=encoder, steps=10), keep_known=False)
        print(f"{name}: balanced accuracy {mm.evaluate(others, predictor).to_frame().value[0]:.0f}%")
    print(others.table.label[0], predictor.predict([(Path(folder, others.table.path[0]), "Is it striped?")]))
