"""The Monarch Initiative's Phenopacket Store, from a release or a clone of it in a folder."""

from dataclasses import replace

from tasksets.catalog.entry import Entry, own_folder
from tasksets.cohort import Cohort
from tasksets.common.options import Options
from tasksets.inputs.terms import packets_draft

_CONTENTS = "the JSON files of github.com/monarch-initiative/phenopacket-store, and hp.obo"


def _read(options: Options) -> Cohort:
    folder = own_folder("phenopackets", options, _CONTENTS)
    ontology = options.ontology or min(folder.rglob("hp.obo"), default=None)
    options = replace(options, files=None, ontology=ontology)
    return Cohort.from_draft(packets_draft(folder, options), options)


def _novel(cohort: Cohort) -> tuple[str, ...]:
    """The store grows, so this is a rule: every second disease, by name, of those with 10 patients and 2 papers."""
    papers = cohort.column("group").groupby(cohort.column("label"))
    enough = (papers.size() >= 10) & (papers.nunique() >= 2)
    return tuple(sorted(enough.index[enough])[::2])


ENTRY = Entry(
    "phenopackets",
    "published rare-disease patients as HPO terms",
    "BSD-3-Clause",
    "Danis et al., A corpus of GA4GH phenopackets, HGG Advances 6(1):100371 (2025).",
    _read,
    rule=_novel,
    downloads=False,
)
