"""Strong random changes to whole batches of pictures, for learning without labels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

DRAWS = 12  # How many random numbers a picture's distortion takes.


class Recipe(NamedTuple):
    """What may change in a kind of picture without changing the diagnosis.

    Attributes:
        mirror: Whether left and right may swap.
        degrees: The largest turn either way; 180 where there is no up.
        zoom: The range of magnifications.
        shift: The largest move, as a share of the side.
        light: The largest relative change of brightness and of contrast.
        colour: That of saturation; each channel's own gain changes by a quarter of it.
    """

    mirror: bool
    degrees: float
    zoom: tuple[float, float]
    shift: float
    light: float
    colour: float


# Skin and cells have no up or left. An eye's mirror image is the other eye. A mirrored film is a finding.
# With no modality named, only what suits them all is done.
RECIPES = {
    "dermoscopy": Recipe(True, 180, (1.0, 1.4), 0.08, 0.3, 0.3),
    "microscopy": Recipe(True, 180, (1.0, 1.3), 0.06, 0.2, 0.3),
    "fundus": Recipe(True, 20, (0.95, 1.4), 0.08, 0.4, 0.3),
    "radiograph": Recipe(False, 10, (1.0, 1.4), 0.1, 0.3, 0.0),
    "drawing": Recipe(False, 15, (0.8, 1.2), 0.12, 0.0, 0.0),
    None: Recipe(False, 10, (1.0, 1.2), 0.06, 0.2, 0.0),
}


def distorted(pictures: Tensor, recipe: Recipe, draws: Tensor) -> Tensor:
    """Square pictures `[n, C, H, W]` from 0 to 1, each changed as its own row of uniform `draws [n, DRAWS]` says."""
    signed = 2 * draws.to(pictures) - 1
    return _relit(_moved(pictures, recipe, signed[:, :6]), recipe, signed[:, 6:])


def _moved(pictures: Tensor, recipe: Recipe, signed: Tensor) -> Tensor:
    side, turn, zoom, aspect, across, down = signed.T
    turn = turn * math.radians(recipe.degrees)
    least, most = recipe.zoom
    span = 1 / (least * (most / least) ** ((zoom + 1) / 2))
    wide, high = span * 1.05**aspect, span / 1.05**aspect
    if recipe.mirror:
        wide = wide.copysign(side)
    across, down = 2 * recipe.shift * across, 2 * recipe.shift * down
    affine = [wide * turn.cos(), -high * turn.sin(), across, wide * turn.sin(), high * turn.cos(), down]
    grid = functional.affine_grid(torch.stack(affine, dim=1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    padding = "reflection" if recipe.mirror else "border"
    return functional.grid_sample(pictures, grid, padding_mode=padding, align_corners=False)


def _relit(pictures: Tensor, recipe: Recipe, signed: Tensor) -> Tensor:
    signed = signed[:, :, None, None]
    brightness, contrast = (1 + recipe.light * signed[:, :2]).split(1, dim=1)
    if recipe.colour and pictures.shape[1] == 3:
        pictures = pictures.mean(dim=1, keepdim=True).lerp(pictures, 1 + recipe.colour * signed[:, 2:3])
        brightness = brightness * (1 + recipe.colour / 4 * signed[:, 3:])
    return (pictures.mean(dim=(1, 2, 3), keepdim=True).lerp(pictures, contrast) * brightness).clamp(0, 1)
