"""Questions about radiology pictures, on the published split and on one with no picture on both sides."""

import numpy as np
from common import arguments, print_header, print_row

import metamed as mm


def learners(known):
    pictures = mm.Cohort.read(known.table[["path"]].drop_duplicates(), patient="each-row")
    taught = mm.train(mm.ClusterEpisodes(pictures), validate=False, steps=100)
    encoders = {
        "question alone": mm.Question(sees=False),
        "question and picture": mm.Question(),
        "with a meta-trained picture encoder": mm.Question(taught.encoder, refit=False),
    }
    return {name: mm.train(known, encoder=encoder, validate=False) for name, encoder in encoders.items()}


if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["vqa-rad"])
    cohort = mm.Cohort.read(data / name / "questions.csv", label="answer", patient="each-row")
    published = cohort.table.split == "test"
    splits = {"published": (cohort.take(~published), cohort.take(published)), "by picture": cohort.split(share=0.25)}
    print_header("Split", "Method", "Open", "Closed", "All")
    for split, (known, tested) in splits.items():
        table = tested.table
        for method, learner in learners(known).items():
            right = table.label == mm.adapt(known, learner, keep_known=False).predict(tested)
            kinds = right.groupby(table.answer_type).mean()
            print_row(split, method, *(100 * np.array([kinds["open"], kinds["closed"], right.mean()])))
