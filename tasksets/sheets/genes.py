"""HPO's table of the genes that cause each disease, and gene panels as people write them."""

import io
import re
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import AnyPath
from tasksets.common.text import read_text

MOST_BYTES = 2**28


def read_genes(path: AnyPath) -> dict[str, set[str]]:
    """The ids of each gene's diseases, such as `{"FBN1": {"OMIM:154700"}}`, from HPO's `genes_to_disease.txt`.

    The genes' symbols are in capitals, as `gene_symbols` gives them.
    """
    text = read_text(Path(path).expanduser(), MOST_BYTES)
    try:
        rows = pd.read_csv(io.StringIO(text), sep="\t", usecols=["gene_symbol", "disease_id"], keep_default_na=False)
    except ValueError as error:
        raise InputError(
            f'"{path}" lacks the column "gene_symbol" or "disease_id". Download genes_to_disease.txt from hpo.jax.org.'
        ) from error
    rows = rows[rows.gene_symbol != "-"]  # A locus with no known gene.
    return rows.disease_id.groupby(rows.gene_symbol.str.upper()).agg(set).to_dict()


def gene_symbols(panel: str) -> list[str]:
    """The symbols in a cell, in capitals.

    >>> gene_symbols("FBN1, tgfbr2|HLA-B")
    ['FBN1', 'TGFBR2', 'HLA-B']
    """
    return re.findall(r"[^\s|;,]+", panel.upper())
