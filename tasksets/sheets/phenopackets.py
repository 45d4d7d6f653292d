"""GA4GH phenopackets in JSON, as a sheet with a row for each."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import files_under
from tasksets.common.splits import linked
from tasksets.common.text import read_text
from tasksets.sheets.ontology import term_id
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.terms import Signs

MOST_BYTES = 2**28
# A value of the schema's enums may be given by its name or by its number.
_SOLVED = ("COMPLETED", "2", "SOLVED", "3")
_SEXES = {"FEMALE": "female", "1": "female", "MALE": "male", "2": "male", "OTHER_SEX": "other_sex", "3": "other_sex"}


def packet_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if file.suffix.lower() == ".json"]


def holds_packets(folder: Path) -> bool:
    """Whether the folder's JSON files are phenopackets, and not the notes that converters leave beside scans."""
    for file in packet_files(folder)[:50]:
        with file.open("rb") as stream:
            if b'"phenotypicfeatures"' in stream.read(2**20).lower().replace(b"_", b""):
                return True
    return False


def read_packets(path: Path, encoding: str | None) -> Sheet:
    """The packets in a file or under a folder. A folder's other JSON files are skipped and counted."""
    files = packet_files(path) if path.is_dir() else [path]
    found = for_all(lambda file: _read_file(file, path.parent, encoding), files)
    if not (rows := list(chain.from_iterable(found))):
        raise InputError(f'"{path}" is not a phenopacket, and holds none. Export them again as JSON.')
    cells = pd.DataFrame(rows, dtype="str", index=range(1, len(rows) + 1))
    # Curators word one disease in several ways, and its id is what counts.
    cells["label"] = cells.groupby("disease_id")["label"].transform(lambda labels: labels.mode()[0])
    cells = cells.where(cells != "")
    # Relatives belong together and so do one paper's patients, even where a family is in two papers.
    family, paper = cells.pop("family"), cells["publication"]
    cells["group"] = paper.groupby(linked(family, paper)).transform("first").fillna(family)
    sheet = Sheet(cells, "the phenopackets", Path.cwd())
    if others := [file.name for file, packets in zip(files, found, strict=True) if not packets]:
        sheet.notes.append(f"{counted(len(others), 'JSON file')} skipped, as no phenopacket: {listed(others, 5)}.")
    if several := [row["patient"] for row in rows if "|" in row["disease_id"]]:
        sheet.notes.append(
            f"{counted(len(several), 'packet')} with several diseases, unlabelled: {listed(several, 5)}."
        )
    return sheet


def _read_file(file: Path, folder: Path, encoding: str | None) -> list[dict[str, str]]:
    """A row for each packet in the file. One with no id is named by the file's place under `folder`."""
    try:
        document = json.loads(read_text(file, MOST_BYTES, encoding), object_hook=_message)
        rows = _rows(document, file.relative_to(folder).with_suffix("").as_posix())
        return [row | {"path": str(file.absolute())} for row in rows]
    except json.JSONDecodeError as error:
        raise InputError(f'"{file}" is not valid JSON: {error}. Export it again.') from error
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f'"{file}" does not follow the phenopacket schema: {error!r}. Export it again.') from error


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    """A JSON object by protobuf's rules: "meta_data" and "metaData" are one name, and null is as good as no field."""
    return {name.replace("_", "").lower(): value for name, value in fields.items() if value is not None}


def _is_excluded(message: dict[str, Any]) -> bool:
    # Version 1 of the schema says "negated".
    flag = message.get("excluded", message.get("negated", False))
    return {"true": True, "false": False}[str(flag).lower()]


def _rows(document: Any, within: str, family: str = "", paper: str = "") -> Iterator[dict[str, str]]:
    """A row for each packet of a packet, a family, a cohort or a list. `within` names what holds the document."""
    if isinstance(document, list):
        for place, item in enumerate(document, start=1):
            yield from _rows(item, f"{within} {place}", family, paper)
    elif isinstance(document, dict):
        cited = [reference.get("id", "") for reference in document.get("metadata", {}).get("externalreferences", [])]
        paper = next((name for kind in ("PMID", "DOI") for name in cited if name.upper().startswith(kind)), paper)
        # A subject's id is "proband" or "II-1" in paper after paper, so it cannot stand for a packet's.
        name = str(document.get("id") or within)
        if "proband" in document or "relatives" in document:
            yield from _rows([document.get("proband"), *document.get("relatives", [])], name, name, paper)
        elif "members" in document:
            yield from _rows(document["members"], name, family, paper)
        elif "subject" in document or document.get("phenotypicfeatures"):
            yield {"patient": name} | _row(document) | {"family": family, "publication": paper}


def _row(packet: dict[str, Any]) -> dict[str, str]:
    features = [(term_id(each["type"]["id"]), _is_excluded(each)) for each in packet.get("phenotypicfeatures", [])]
    # A sign that was excluded at one age and seen at another is one that the patient has had.
    signs = Signs.of((term for term, absent in features if not absent), (term for term, absent in features if absent))
    diagnosed = [
        each["diagnosis"]["disease"]
        for each in packet.get("interpretations", [])
        if str(each.get("progressstatus")).upper() in _SOLVED and "disease" in each.get("diagnosis", ())
    ]
    present = [disease["term"] for disease in packet.get("diseases", []) if not _is_excluded(disease)]
    diseases = {term_id(term["id"]): term.get("label") or term["id"] for term in diagnosed or present}
    return {
        "label": next(iter(diseases.values())) if len(diseases) == 1 else "",
        "disease_id": "|".join(diseases),
        "sex": _SEXES.get(str(packet.get("subject", {}).get("sex")).upper(), ""),
        "terms": "|".join(signs.observed),
        "excluded_terms": "|".join(signs.excluded),
    }
