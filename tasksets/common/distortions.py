"""Random distortions of a batch of pictures, in a few kernels. torchvision's give a whole batch the same one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

DRAWS = 12  # How many random numbers a picture's distortion takes.


class Distortion(NamedTuple):
    """What may change in a kind of picture without changing the diagnosis.

    Attributes:
        mirror: Whether left and right may swap.
        degrees: The largest turn either way; 180 where there is no up.
        zoom: The range of magnifications.
        shift: The largest move, as a proportion of the side.
        light: The largest relative change of brightness and of contrast.
        colour: That of saturation; each channel's own gain changes by a quarter of it.
        right_angles: Turn by quarter turns alone, which blur nothing.
    """

    mirror: bool
    degrees: float
    zoom: tuple[float, float]
    shift: float
    light: float
    colour: float
    right_angles: bool = False


# Skin and cells have no up or left. An eye's mirror image is the other eye. A mirrored film is a finding.
# With no modality named, only what suits them all is done.
RECIPES = {
    "dermoscopy": Distortion(True, 180, (1.0, 1.4), 0.08, 0.3, 0.3),
    "microscopy": Distortion(True, 180, (1.0, 1.3), 0.06, 0.2, 0.3),
    "fundus": Distortion(True, 20, (0.95, 1.4), 0.08, 0.4, 0.3),
    "radiograph": Distortion(False, 10, (1.0, 1.4), 0.1, 0.3, 0.0),
    "drawing": Distortion(False, 15, (0.8, 1.2), 0.12, 0.0, 0.0),
    None: Distortion(False, 10, (1.0, 1.2), 0.06, 0.2, 0.0),
}
# For episodes of labelled classes. A network that trains on a few of those from scratch loses by the stronger ones.
MILD = {
    "dermoscopy": Distortion(True, 180, (1.08, 1.25), 0.04, 0.2, 0.1, right_angles=True),
    "microscopy": Distortion(True, 180, (1.04, 1.1), 0.02, 0.15, 0.3, right_angles=True),
    "fundus": Distortion(True, 15, (0.95, 1.1), 0.02, 0.2, 0.1),
    "radiograph": Distortion(False, 7, (0.95, 1.15), 0.05, 0.15, 0.0),
    "drawing": Distortion(False, 10, (0.9, 1.1), 0.08, 0.0, 0.0),
}


def distorted(pictures: Tensor, limits: Distortion, draws: Tensor) -> Tensor:
    """Pictures `[n, C, H, W]` from 0 to 1, each distorted as its own row of uniform `draws [n, DRAWS]` says."""
    signed = 2 * draws.to(pictures, non_blocking=pictures.is_cuda) - 1
    with torch.autocast(pictures.device.type, enabled=False):  # Half precision would misplace the pixels.
        return clamped_like(pictures, _relit(_moved(pictures, limits, signed[:, :6]), limits, signed[:, 6:]))


def clamped_like(originals: Tensor, changed: Tensor) -> Tensor:
    """Changed pictures `[n, C, H, W]`, each kept within 0 to 1, or within its original's range if that is wider."""
    low, high = originals.amin((1, 2, 3), keepdim=True), originals.amax((1, 2, 3), keepdim=True)
    return changed.clamp(low.clamp(max=0), high.clamp(min=1))


def _moved(pictures: Tensor, limits: Distortion, signed: Tensor) -> Tensor:
    side, turn, zoom, aspect, across, down = signed.T
    if limits.right_angles:
        turn = (2 * turn).floor() / 2
    turn = turn * math.radians(limits.degrees)
    least, most = limits.zoom
    span = 1 / (least * (most / least) ** ((zoom + 1) / 2))
    wide, high = span * 1.05**aspect, span / 1.05**aspect
    if limits.mirror:
        wide = wide.copysign(side)
    across, down = 2 * limits.shift * across, 2 * limits.shift * down
    cos, sin, tallness = turn.cos(), turn.sin(), pictures.shape[2] / pictures.shape[3]
    affine = [wide * cos, -high * sin * tallness, across, wide * sin / tallness, high * cos, down]
    grid = functional.affine_grid(torch.stack(affine, dim=1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    padding = "reflection" if limits.mirror else "border"
    return functional.grid_sample(pictures, grid, padding_mode=padding, align_corners=False)


def _relit(pictures: Tensor, limits: Distortion, signed: Tensor) -> Tensor:
    signed = signed[:, :, None, None]
    brightness, contrast = (1 + limits.light * signed[:, :2]).split(1, dim=1)
    if limits.colour and pictures.shape[1] == 3:
        pictures = pictures.mean(dim=1, keepdim=True).lerp(pictures, 1 + limits.colour * signed[:, 2:3])
        brightness = brightness * (1 + limits.colour / 4 * signed[:, 3:])
    return pictures.mean(dim=(1, 2, 3), keepdim=True).lerp(pictures, contrast) * brightness
