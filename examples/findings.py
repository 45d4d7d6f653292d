"""Several findings a picture, from 40 labelled ones. The pictures are synthetic."""

import tempfile

import metamed as mm

with tempfile.TemporaryDirectory() as folder:
    table = mm.synthetic_lesions(folder, patients=6, size=64).table.drop_duplicates("patient")
    table["label"] = table.label.str.replace(" ", "|").replace("plain", "no finding")  # Such as "lobed|striped".
    shown, others = mm.Cohort.read(table, files=folder, label_type="multilabel").split(share=0.42)

    predictor = mm.adapt(shown)
    print(mm.evaluate(others, predictor))
    print("truth:", others.table.label[3], "prediction:", predictor.predict(others.take([3]))[0])
