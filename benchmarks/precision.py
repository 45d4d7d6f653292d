"""How often a predictor made in int8 gives the same answer when its queries are encoded in float32, as on a GPU."""

import copy

import numpy as np
import torch
from common import LARGE_SETS, arguments, print_header, print_row, without_sites

import metamed as mm

QUERIES, PREDICTORS, SURE = 100, 50, 0.6

if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    print_header(
        "Set",
        "Same answer",
        f"Same answer, if its probability is over {SURE}",
        "Accuracy in int8",
        "Accuracy in float32",
    )
    for name in names:
        common, rare = without_sites(data, name)
        learner = mm.train(common, device="cpu")
        others, queries = rare.split(share=QUERIES / len(rare))
        (exact := copy.deepcopy(learner.encoder)).precision = "float32"
        inputs, truth, found = [each.prepare(queries) for each in (learner.encoder, exact)], queries.table.label, []
        for support, _ in mm.ClassEpisodes(others, shots=5, count=PREDICTORS):
            predictor = mm.adapt(support.cohort, learner)
            asked = torch.tensor(truth.isin(predictor.classes).to_numpy())
            quick, slow = (predictor.probabilities(predictor.scorer(each[asked])).numpy() for each in inputs)
            answers = [np.array(predictor.classes)[each.argmax(axis=1)] for each in (quick, slow)]
            right = [each == truth[asked.numpy()].to_numpy(str) for each in answers]
            found.append([answers[0] == answers[1], quick.max(axis=1) > SURE, *right])
        same, sure, *right = np.concatenate(found, axis=1)
        print_row(name, *(100 * each.mean() for each in (same, same[sure], *right)))
