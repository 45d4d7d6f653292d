"""The classes that a ranking is narrowed to, by their names or by a panel of genes."""

import warnings
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from metamed.adaptation.spelling import id_of, spelled_as
from metamed.core.output import PathLike
from metamed.scorers.options import Naming, refuse_unknown
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names, names
from tasksets.sheets.genes import gene_symbols, read_genes


def named_classes(classes: Sequence[str], among: Names) -> Tensor:
    """True for each class that is `among` these names or ids, `[classes]`."""
    chosen = set(spelled_as(names(among), classes, {}))
    refuse_unknown("class", chosen, classes)
    return torch.tensor([name in chosen for name in classes])


def classes_of_genes(
    classes: Sequence[str], ids: Naming, cohort: Cohort, among: Names | None, file: PathLike
) -> Tensor:
    """True for the diseases of the genes `among`, `[1, classes]`; or else of each input's own genes, `[n, classes]`.

    An input with no genes may be of any class. `ids` has the diseases' ids for classes whose names do not hold them.
    """
    if among is None and not cohort.has_column("genes"):
        raise InputError('genes= needs a panel. List its genes in among=, or give the inputs a column "genes".')
    cells = cohort.column("genes").fillna("") if among is None else [" ".join(names(among))]
    panels = [gene_symbols(cell) for cell in cells]
    diseases = read_genes(file)
    own = [ids.get(name) or id_of(name) for name in classes]
    nameless = [name for name, each in zip(classes, own, strict=True) if ":" not in each]
    if len(nameless) == len(own):
        raise InputError(
            'A gene panel needs the ids of the diseases. Give the examples a column "disease_id", or names such as '
            '"Marfan syndrome (OMIM:154700)".'
        )
    if nameless:
        warnings.warn(f"No gene panel can select {listed(nameless, 3)}, whose disease ids are not known.", stacklevel=4)
    if strange := sorted(set(chain(*panels)) - diseases.keys()):
        warnings.warn(f'"{file}" lists no disease of {listed(strange)}. Check the genes\' symbols.', stacklevel=4)
    caused = [{each for gene in panel for each in diseases.get(gene, ())} if panel else set(own) for panel in panels]
    return torch.tensor([[each in allowed for each in own] for allowed in caused], dtype=torch.bool).view(-1, len(own))
