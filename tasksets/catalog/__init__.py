"""Data sets that `Cohort.read` knows by name. One file per data set or family."""

import textwrap
from itertools import groupby

from tasksets.catalog import ham10000, hpoa, medimeta, medmnist, omniglot, phenopackets

CATALOG = {
    entry.name: entry
    for entry in (ham10000.ENTRY, phenopackets.ENTRY, hpoa.ENTRY, omniglot.ENTRY, medimeta.ENTRY, *medmnist.ENTRIES)
}


def listing() -> str:
    """The catalog as text, with data sets that share a citation together."""
    lines, shown = [], [entry for entry in CATALOG.values() if "_" not in entry.name]
    for citation, entries in groupby(shown, lambda entry: entry.citation):
        for entry in entries:
            held = f"; {len(entry.novel)} held out" if entry.novel else ""
            source = "" if entry.downloads else "; give --files FOLDER"
            lines.append(f"{entry.name:<16} {entry.licence:<13} {entry.summary}{held}{source}")
        lines += [textwrap.fill(citation, 100, initial_indent="  Cite: ", subsequent_indent="  "), ""]
    return "\n".join([*lines, "For larger MedMNIST pictures add _64, _128 or _224 to a name; for volumes, _64."])
