from metamed.adaptation.spelling import respelled  # noqa: F401  # TEMPORARY
