"""Synthetic skin lesions, for the demo and for tests. They resemble no real disease."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.cohort import Cohort
from tasksets.common.options import AnyPath


class _Look(NamedTuple):
    lobes: int = 0  # Of the outline.
    stretch: float = 1.0
    ring: float = 0.0  # How much paler the centre is than the rim; darker if negative.
    stripes: float = 0.0
    dots: int = 0


_COMMON = {
    "plain": _Look(),
    "lobed": _Look(lobes=5),
    "oval": _Look(stretch=1.8),
    "ringed": _Look(ring=0.9),
    "striped": _Look(stripes=0.5),
    "dotted": _Look(dots=7),
    "lobed striped": _Look(lobes=5, stripes=0.5),
    "oval dotted": _Look(stretch=1.8, dots=7),
    "oval ringed": _Look(stretch=1.8, ring=0.9),
    "ringed striped": _Look(ring=0.9, stripes=0.5),
}
_RARE = {
    "lobed dotted": _Look(lobes=5, dots=7),
    "oval striped": _Look(stretch=1.8, stripes=0.5),
    "lobed ringed": _Look(lobes=5, ring=0.9),
}
RARE_LESIONS = tuple(_RARE)
# Each site's camera: a tint, and its noise.
_SITES = {"north": ((1.0, 1.0, 1.0), 0.02), "east": ((0.9, 0.95, 1.1), 0.03), "south": ((1.08, 0.92, 0.85), 0.04)}


def synthetic_lesions(folder: AnyPath, *, patients: int = 30, size: int = 32, seed: int = 0) -> Cohort:
    """Write pictures and their `manifest.csv` into `folder`, and read them.

    There are 10 common classes with `patients` patients each, and 3 rare ones with half as many: "lobed dotted",
    "lobed ringed" and "oval striped". A patient has one of 3 sites, and two pictures of one lesion.
    """
    from PIL import Image

    root, rng, rows = Path(folder), np.random.default_rng(seed), []
    (root / "pictures").mkdir(parents=True, exist_ok=True)
    labels = [*_COMMON] * patients + [*_RARE] * (patients // 2)
    for patient, label in enumerate(labels):
        site = str(rng.choice(list(_SITES)))
        skin = rng.uniform(0.6, 0.95) * np.array([1, 0.8, 0.7])
        pigment = rng.uniform([0.2, 0.1, 0.05], [0.45, 0.25, 0.25])
        for visit in range(2):
            tint, noise = _SITES[site]
            darkness = _lesion((_COMMON | _RARE)[label], size, rng)[..., None]
            picture = (skin + darkness * (pigment - skin)) * tint + rng.normal(0, noise, (size, size, 3))
            path = f"pictures/{patient:04}-{visit}.png"
            Image.fromarray((picture.clip(0, 1) * 255).astype(np.uint8)).save(root / path)
            rows.append([path, label, f"synthetic {seed}-{patient:04}", site])
    pd.DataFrame(rows, columns=["path", "label", "patient", "site"]).to_csv(root / "manifest.csv", index=False)
    return Cohort.read(root / "manifest.csv")


def _lesion(look: _Look, size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """How dark each pixel is, from 0 to 1. Place, size and angle are random."""
    line = np.linspace(-1, 1, size)
    plane = (line + 1j * line[:, None] - complex(*rng.uniform(-0.2, 0.2, 2))) * np.exp(2j * np.pi * rng.random())
    plane /= rng.uniform(0.5, 0.68)
    shaped = plane.real / look.stretch**0.5 + 1j * plane.imag * look.stretch**0.5
    radius = np.abs(shaped) / (1 + 0.25 * bool(look.lobes) * np.cos(look.lobes * np.angle(shaped)))
    shade = 1 - look.ring * np.exp(-((radius / 0.55) ** 4)) - look.stripes * (1 + np.sin(14 * plane.real)) / 2
    for dot in rng.uniform(0.15, 0.7, look.dots) * np.exp(2j * np.pi * rng.random(look.dots)):
        shade -= 0.9 * np.exp(-((np.abs(shaped - dot) / 0.13) ** 2))
    return shade.clip(0, 1) / (1 + np.exp(np.minimum(20 * (radius - 1), 50)))
