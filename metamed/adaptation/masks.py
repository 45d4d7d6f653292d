from metamed.targets.outlines import as_frames, grid_of  # noqa: F401  # TEMPORARY
