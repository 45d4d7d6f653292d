"""Sets of ontology terms as inputs."""

import hashlib
from collections.abc import Sequence

from tasksets.inputs.base import Kind, Rows, Source
from tasksets.sheets.ontology import Ontology

# Among 10,580 published patients, those of different papers had up to 8 terms all alike.
_TERMS_TO_TELL = 10


class Terms(Source):
    """The ids of the terms observed in each patient, as written; `ontology.aliases` gives their current ids."""

    kind: Kind = "terms"

    def __init__(
        self, terms: Sequence[tuple[str, ...]], column: str = "terms", ontology: Ontology | None = None
    ) -> None:
        self.terms, self.column, self.ontology = list(terms), column, ontology

    def __len__(self) -> int:
        return len(self.terms)

    def take(self, rows: Rows) -> "Terms":
        return Terms([self.terms[row] for row in rows], self.column, self.ontology)

    def keys(self, rows: Rows) -> list[str]:
        return [hashlib.sha256("|".join(sorted(self.terms[row])).encode()).hexdigest()[:32] for row in rows]

    def identities(self, rows: Rows) -> list[str | None]:
        pairs = zip(rows, self.keys(rows), strict=True)
        return [key if len(self.terms[row]) >= _TERMS_TO_TELL else None for row, key in pairs]
