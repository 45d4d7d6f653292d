"""Masks: one file's outlines, where they lie on their input, and one number for each organ of a cohort."""

from tasksets.scans.masks.fitting import FIT, fit_masks, mask_in, organs_in, read_mask, renumbered, stretched
from tasksets.scans.masks.outlines import Mask

__all__ = ["FIT", "Mask", "fit_masks", "mask_in", "organs_in", "read_mask", "renumbered", "stretched"]
