"""Questions about radiology pictures, on the published split and on one with no picture on both sides."""

import numpy as np
from common import arguments, print_header, print_row

import metamed as mm

ENCODERS = {
    "question alone": lambda: mm.Question(sees=False),
    "question and picture": mm.Question,
    "attending to patch tokens too": lambda: mm.Question(mm.Pretrained(tokens=4)),
}

if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["vqa-rad"])
    cohort = mm.Cohort.read(data / name / "questions.csv", label="answer", patient="each-row")
    published = cohort.table.split == "test"
    splits = {
        "Method": cohort.split(share=0.25),
        "Method, on the published split": (cohort.take(~published), cohort.take(published)),
    }
    for heading, (known, tested) in splits.items():
        print()
        print_header(heading, "Open", "Closed", "All")
        table = tested.table
        for method, encoder in ENCODERS.items():
            learner = mm.train(known, encoder=encoder(), validate=False)
            predictor = mm.adapt(known, learner, keep_known=False, new_classes=known.classes)  # Misspelt ones too.
            right = table.label == predictor.predict(tested)
            kinds = right.groupby(table.answer_type).mean()
            print_row(method, *(100 * np.array([kinds["open"], kinds["closed"], right.mean()])))
