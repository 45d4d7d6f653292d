"""Test episodes from picture files beside easyfsl with timm, and what `adapt` and `predict` add to encoding.

It uses pbc-blood and the CPU, and an empty cache of its own. Imports are not timed; loading the network is.
"""

import os
import statistics
import tempfile
from unittest.mock import patch

import timm
import torch
from common import RARE_CLASSES, arguments, figure, print_header, print_row, read, task_sampler
from PIL import Image
from processes import Clock, apart
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import metamed as mm
from metamed.backbones.origins import DEFAULT_MODEL, Origin
from metamed.backbones.published import WEIGHTS

DATA_SET = "pbc-blood"
EPISODES, WAYS, SHOTS, QUERIES = 600, 5, 5, 15
PEERS_BATCHES, REPEATS = (32, 4), 3


def cells(data):
    """All pictures of the rare classes."""
    cohort = read(data, DATA_SET)
    return cohort.take(cohort.table.label.isin(RARE_CLASSES[DATA_SET]))


class PictureFiles(Dataset):
    def __init__(self, files, labels, known):
        self.files, self.labels = files, labels
        resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
        self.transform = transforms.Compose(
            [resize, transforms.ToTensor(), transforms.Normalize(known["mean"], known["std"])]
        )

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert("RGB")), self.labels[index]


def with_easyfsl(data, batch):
    """easyfsl's own way to encode each picture once: prototypes on the class token."""
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.utils import evaluate, predict_embeddings

    cohort = cells(data)
    files, weights = (
        [cohort.source.locations[row] for row in cohort.rows],
        {"file": Origin.of(DEFAULT_MODEL).file(WEIGHTS)},
    )
    with Clock().running() as clock:
        network = timm.create_model(DEFAULT_MODEL, True, num_classes=0, img_size=224, pretrained_cfg_overlay=weights)
        pictures = DataLoader(PictureFiles(files, cohort.table.label.tolist(), network.pretrained_cfg), batch)
        features = FeaturesDataset.from_dataframe(predict_embeddings(pictures, network.eval()))
        sampler = task_sampler(features, WAYS, SHOTS, QUERIES, EPISODES)
        episodes = DataLoader(features, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
        accuracy = evaluate(PrototypicalNetworks(), episodes, device="cpu", use_tqdm=False)
    return clock, 100 * accuracy


def with_metamed(data, precision=None):
    cohort, evaluate = cells(data), mm.evaluate
    episodes = {"ways": WAYS, "shots": SHOTS, "queries": QUERIES, "count": EPISODES}
    with Clock().running() as clock:
        report = evaluate(
            cohort,
            mm.Ridge(mm.Pretrained(precision=precision)),
            **episodes,
            baselines=False,
            calibration=False,
            device="cpu",
        )
    return clock, figure(report, "ridge", SHOTS).value


def beyond_encoding(data):
    """By learner, `(the whole, encoding)` for each repeat, on new pictures: five of five classes, and five queries.

    Encoding is all time inside `Encoder.prepare`: reading, decoding, the network and the cache.
    """
    known, prepare = cells(data), mm.Pretrained.prepare
    known = known.take(known.table.groupby("label").cumcount() < 110)  # Enough for the whitening's full rank.
    learners = {"untrained": "ridge", "trained": mm.train(known, steps=0, validate=False, device="cpu")}
    cohort = read(data, DATA_SET)
    cohort = cohort.take(cohort.table.label.isin(sorted(set(cohort.classes) - set(known.classes))[:WAYS]))
    turn, place = divmod(cohort.table.groupby("label").cumcount(), SHOTS + 1)
    found = {name: [] for name in learners}
    for number, name in enumerate([*learners] * REPEATS):
        support, queries = (cohort.take((turn == number) & side) for side in (place < SHOTS, place == SHOTS))
        encoding = Clock()

        def timed(*args, clock=encoding):
            with clock.running():
                return prepare(*args)

        with patch.object(mm.Pretrained, "prepare", timed), Clock().running() as whole:
            mm.adapt(support, learners[name], device="cpu").predict(queries)
        found[name].append((whole.wall, encoding.wall))
    return found


def episodes_table(data):
    runs = {f"easyfsl and timm, batches of {batch}": apart(with_easyfsl, data, batch) for batch in PEERS_BATCHES}
    peer = min(clock.wall for clock, _ in runs.values())
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        runs["metamed in bfloat16, cold cache"] = apart(with_metamed, data, "bfloat16")
    runs |= {f"metamed, {state} cache": apart(with_metamed, data) for state in ("cold", "warm")}
    print_header(f"{EPISODES} episodes", "Seconds", "Processor seconds", "Times the faster peer", "Accuracy")
    for name, (clock, accuracy) in runs.items():
        print_row(name, clock.wall, clock.processor, f"{peer / clock.wall:.2f}", accuracy)
    cold, warm = (clock.wall for clock, _ in list(runs.values())[-2:])
    print(f"\nThe warm run is {cold / warm:.1f} times as fast as the cold one.\n")


def adapting_table(data):
    print_header("adapt and predict", "Encoding, seconds", "The rest, ms", "The rest, % of encoding")
    for name, repeats in apart(beyond_encoding, data).items():
        encoding, rest = map(statistics.median, zip(*((part, whole - part) for whole, part in repeats), strict=True))
        print_row(name, encoding, 1000 * rest, f"{100 * rest / encoding:.2f}")


if __name__ == "__main__":
    tables = {"episodes": episodes_table, "adapting": adapting_table}
    data, names = arguments(__doc__, tables)
    Origin.of(DEFAULT_MODEL).file(WEIGHTS)
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"METAMED_CACHE": folder, "METAMED_CACHE_GB": ""}
        for name in names:
            tables[name](data)
