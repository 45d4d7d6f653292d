"""Sheets, pictures and phenopackets made for tests."""

import json
import zlib

import numpy as np
from PIL import Image

OBO = """format-version: 1.2
data-version: test/2025-01-01

[Term]
id: HP:0000001
name: All

[Term]
id: HP:0000002
name: Seizure
alt_id: HP:0000020
is_a: HP:0000001 ! All

[Term]
id: HP:0000003
name: Absent speech
is_a: HP:0000001 {source="x"}
is_a: HP:0000020

[Term]
id: HP:0000004
name: obsolete Fit
is_obsolete: true
replaced_by: HP:0000005

[Term]
id: HP:0000005
name: obsolete Convulsion
is_obsolete: true
replaced_by: HP:0000002

[Typedef]
id: part_of
"""


def annotations(*lines):
    """The text of a phenotype.hpoa, from `(disease, qualifier, term, frequency, aspect)`."""
    rows = [f"OMIM:{name.lower()}\t{name}\t" + "\t".join(rest) for name, *rest in lines]
    return "\n".join(["#version: 2025-01-02", "database_id\tdisease_name\tqualifier\thpo_id\tfrequency\taspect", *rows])


HPOA = annotations(("A", "", "HP:0000002", "3/4", "P"), ("B", "", "HP:0000003", "", "P"))


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def pictures(folder, *names, size=(6, 6)):
    """A different picture for each name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, size, dtype=np.uint8)
        Image.fromarray(noise).save(folder / name)
    return [folder / name for name in names]


def packet(name, disease, present, excluded=(), paper="PMID:1"):
    features = [{"type": {"id": term}} for term in present]
    return {
        "id": name,
        "subject": {"id": "proband", "sex": "FEMALE"},
        "phenotypicFeatures": features + [{"type": {"id": term}, "excluded": True} for term in excluded],
        "diseases": [{"term": {"id": f"OMIM:{disease.lower()}", "label": disease}}],
        "metaData": {"externalReferences": [{"id": paper}]},
    }


def write_json(path, document):
    return write(path, json.dumps(document))


def values(column):
    """A column as a list, with None where it is missing."""
    return column.astype(object).where(column.notna(), None).tolist()


def observed(cohort):
    """The observed terms of each of a cohort's patients."""
    return [cohort.source.load(row) for row in cohort.rows]
