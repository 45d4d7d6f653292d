"""A new kind of input, DNA sequences in a column, from outside the package: its source, schema and encoder.

Run it for a trial on synthetic sequences, or give it to any command as `--plugin examples/new_kind.py`.
"""

import hashlib
import itertools
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

import metamed as mm

TRIPLETS = ["".join(letters) for letters in itertools.product("ACGT", repeat=3)]


class Sequences(mm.Source):
    kind = "dna"

    def __init__(self, texts, column):
        self.texts, self.column = list(texts), column

    def __len__(self):
        return len(self.texts)

    @property
    def schema(self):
        return DNA(self.column)

    def load(self, row):
        return self.texts[row]

    def take(self, rows):
        return Sequences(map(self.load, rows), self.column)

    def keys(self, rows):
        return [hashlib.sha256(self.load(row).encode()).hexdigest() for row in rows]

    def concatenate(self, sources):
        return Sequences([text for source in sources for text in source.texts], self.column)

    def to_sheet(self, rows):
        return {self.column: list(map(self.load, rows))}


@mm.register("dna")
@dataclass
class DNA(mm.Schema):
    default_encoder = "triplets"
    noun, description = "sequence", "DNA sequences"
    column: str

    @classmethod
    def claim(cls, sheet, roles, options):
        for column in roles.free:
            if sheet.text(column).str.fullmatch("[ACGTacgt]{20,}").mean() > 0.5:
                return mm.Draft.of(cls(column).sequences(sheet), sheet, roles)
        return None

    def read(self, x, options):
        sheets = [self.sheet(item, options, [self.column]) for item in self.items(x)]
        return mm.Draft.joined(mm.Draft.unlabelled(self.sequences(sheet), sheet, options) for sheet in sheets)

    def sequences(self, sheet):
        texts = self.cells(sheet, self.column).fillna("").str.upper()
        if (bad := ~texts.str.fullmatch("[ACGT]{3,}")).any():
            raise mm.InputError(f"Row {bad.idxmax()} of {sheet.name} is no DNA sequence. Mend or remove it.")
        return Sequences(texts, self.column)


@mm.register("triplets")
class Triplets(mm.Encoder):
    """The root of each triplet's share of the sequence, with a meta-learned weight for each."""

    kinds = ("dna",)
    keeps_inputs, steps = False, 100

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.full([len(TRIPLETS)], 4.0))

    def prepare(self, cohort, views=None):
        self.check_kind(cohort)
        texts = map(cohort.source.load, cohort.rows)
        return torch.tensor([[text.count(triplet) / len(text) for triplet in TRIPLETS] for text in texts]).sqrt()

    def forward(self, inputs):
        return inputs * self.weights


def synthetic(repeats, count, seed=0):
    """Random bases around a run of one triplet, which is the class."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(repeats, count)
    texts = ["".join([*rng.choice(list("ACGT"), 60), label * 25, *rng.choice(list("ACGT"), 60)]) for label in labels]
    return pd.DataFrame({"patient": [f"{seed}-{row}" for row in range(len(labels))], "label": labels, "bases": texts})


if __name__ == "__main__":
    cohort = mm.Cohort.read(synthetic(["CAG", "CTG", "CGG", "GAA", "GCC", "TTC", "ATT"], 20))
    common, rare = cohort.split(classes=["GAA", "CGG"])
    learner = mm.train(common, steps=int(sys.argv[1]) if len(sys.argv) > 1 else None)
    print(mm.evaluate(rare, learner, shots=[1, 5]))
    predictor = mm.adapt(mm.Cohort.read(synthetic(["GAA", "CGG"], 3, seed=1)), learner)
    print("predicted:", predictor.predict(synthetic(["GAA"], 1, seed=2)))
