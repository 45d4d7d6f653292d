"""Four ways to give a network pictures that are not square, on training classes, with no training and 5 shots.

The data sets are square, so each picture is first cut to a random shape between 1:2 and 2:1.
"""

import numpy as np
import timm
import torch
from common import LARGE_SETS, arguments, common_and_rare, figure, print_header, print_row, with_interval
from PIL import Image, ImageOps

import metamed as mm
from metamed.backbones.origins import DEFAULT_MODEL, Origin
from metamed.backbones.published import WEIGHTS
from metamed.encoders.pictures.extractors import POOLS

PICTURES, SIDE, PATCH = 132, 224, 14


def same_area(picture):
    ratio = (picture.width / picture.height) ** 0.5
    return picture.resize([PATCH * round(SIDE / PATCH * each) for each in (ratio, 1 / ratio)])


WAYS = {
    "Squashed to a square": lambda picture: picture.resize((SIDE, SIDE)),
    "Padded": lambda picture: ImageOps.pad(picture, (SIDE, SIDE), color=picture.resize((1, 1)).getpixel((0, 0))),
    "Cropped": lambda picture: ImageOps.fit(picture, (SIDE, SIDE)),
    "A grid of tokens of its own shape": same_area,
}


def cut(path, rng):
    picture, ratio = Image.open(path).convert("RGB"), 2 ** rng.uniform(-1, 1)
    return ImageOps.fit(picture, (round(SIDE * min(1, ratio)), round(SIDE * min(1, 1 / ratio))))


@torch.no_grad()
def fixed_vectors(network, picture):
    mean, std = (torch.tensor(network.pretrained_cfg[name]) for name in ("mean", "std"))
    pixels = ((torch.tensor(np.asarray(picture)) / 255 - mean) / std).permute(2, 0, 1)[None]
    maps = network.forward_intermediates(pixels, [2, 5, 8, 11], norm=True, intermediates_only=True)
    return torch.cat([pool(each)[0] for each in maps for pool in POOLS.values()])


if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    weights = {"file": Origin.of(DEFAULT_MODEL).file(WEIGHTS)}
    network = timm.create_model(
        DEFAULT_MODEL, True, dynamic_img_size=True, img_size=SIDE, pretrained_cfg_overlay=weights
    )
    print_header("Set", *WAYS)
    for name in names:
        table, rng = common_and_rare(data, name)[0].table.drop_duplicates("patient"), np.random.default_rng(0)
        table = table.sample(frac=1, random_state=0).groupby("label").head(PICTURES // table.label.nunique())
        pictures, cells = [cut(path, rng) for path in table.path], []
        for change in WAYS.values():
            vectors = torch.stack([fixed_vectors(network.eval(), change(each)) for each in pictures])
            cohort, learner = mm.Cohort.from_arrays(vectors, table.label), mm.Ridge(mm.Embeddings([384] * 20))
            report = mm.evaluate(cohort, learner, shots=5, count=200, baselines=False, calibration=False)
            cells.append(with_interval(figure(report, "ridge", 5)))
        print_row(name, *cells)
