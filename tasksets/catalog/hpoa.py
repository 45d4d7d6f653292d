"""The Human Phenotype Ontology's disease annotations, with the ontology of the same release."""

from dataclasses import replace

from tasksets.catalog.entry import Entry, fetch
from tasksets.cohort import Cohort
from tasksets.common.options import Options
from tasksets.inputs.terms import annotations_draft

RELEASE = "2025-01-16"
CHECKSUMS = {"phenotype.hpoa": "cdfa06d849c9507799784fd468303352", "hp.obo": "d05aa5d41f3e0e0e448f783a759ab948"}
URL = f"https://github.com/obophenotype/human-phenotype-ontology/releases/download/v{RELEASE}/{{file}}"


def _read(options: Options) -> Cohort:
    wanted = ["phenotype.hpoa"] if options.ontology else CHECKSUMS
    files = {name: fetch(URL, name, CHECKSUMS[name], options) for name in wanted}
    options = replace(options, files=None, ontology=options.ontology or files["hp.obo"])
    return Cohort.from_draft(annotations_draft(files["phenotype.hpoa"], options), options)


ENTRY = Entry(
    "hpoa",
    f"the signs of rare diseases, release {RELEASE}",
    "HPO licence",
    "Gargano et al., The Human Phenotype Ontology in 2024, Nucleic Acids Research 52(D1) (2024).",
    _read,
)
