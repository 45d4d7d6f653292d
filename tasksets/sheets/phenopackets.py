"""GA4GH phenopackets in JSON, as a sheet with a row for each."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.formats import files_under
from tasksets.common.splits import linked
from tasksets.common.text import read_text
from tasksets.sheets.ontology import term_id
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.terms import Signs

MOST_BYTES = 2**28
# The schema's enums, in the order of their numbers.
_PROGRESS = ("UNKNOWN_PROGRESS", "IN_PROGRESS", "COMPLETED", "SOLVED", "UNSOLVED")
_SEXES = ("UNKNOWN_SEX", "FEMALE", "MALE", "OTHER_SEX")


def packet_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if file.suffix.lower() == ".json"]


def holds_packets(folder: Path) -> bool:
    """Whether the folder's JSON files are phenopackets, and not the notes that converters leave beside scans."""
    for file in packet_files(folder)[:50]:
        with file.open("rb") as stream:
            if b'"phenotypicfeatures"' in stream.read(2**20).lower().replace(b"_", b""):
                return True
    return False


def read_packets(paths: Iterable[Path], encoding: str | None = None) -> Sheet:
    """Packets from files and from folders, in order. A folder's other JSON files are skipped and counted."""
    rows, others, faults = [], [], []
    for path in paths:
        for file in packet_files(path) if path.is_dir() else [path]:
            try:
                found = list(
                    _rows(
                        json.loads(read_text(file, MOST_BYTES, encoding), object_hook=_message),
                        file.relative_to(path.parent).with_suffix("").as_posix(),
                    )
                )
            except InputError as error:
                faults.append(str(error))
            except json.JSONDecodeError as error:
                faults.append(f'"{file}" is not valid JSON: {error}.')
            except (AttributeError, KeyError, TypeError, RecursionError) as error:
                faults.append(f'"{file}" does not follow the phenopacket schema: {error!r}.')
            else:
                rows += [{**row, "path": str(file.absolute())} for row in found]
                if not found and file == path:
                    faults.append(f'"{file}" is not a phenopacket.')
                elif not found:
                    others.append(file.name)
    if faults or not rows:
        raise InputError("\n".join([*(faults or ["There are no phenopackets."]), "Export them again as JSON."]))
    cells = pd.DataFrame(rows, dtype="str", index=range(1, len(rows) + 1))
    # Curators word one disease in several ways, and its id is what counts.
    wordings = cells.groupby("disease_id")["label"].agg(lambda labels: labels.mode().iloc[0])
    cells["label"] = cells["disease_id"].map(wordings).astype("str")
    cells = cells.where(cells != "")
    # Relatives belong together and so do one paper's patients, even where a family is in two papers.
    family, paper = cells.pop("family"), cells["publication"]
    together = linked(family, paper)
    cells["group"] = paper.groupby(together).transform("first").fillna(family)
    sheet = Sheet(cells, "the phenopackets", Path.cwd())
    if others:
        sheet.notes.append(f"{counted(len(others), 'JSON file')} skipped, as no phenopacket: {listed(others, 5)}.")
    if several := [row["patient"] for row in rows if "|" in row["disease_id"]]:
        sheet.notes.append(
            f"{counted(len(several), 'packet')} with several diseases, unlabelled: {listed(several, 5)}."
        )
    return sheet


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    """A JSON object by protobuf's rules: a field's name may have underscores, and null is as good as no field."""
    return {_camel_case(name): value for name, value in fields.items() if value is not None}


@lru_cache(1024)
def _camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


def _enum(message: dict[str, Any], field: str, names: tuple[str, ...]) -> str:
    """The name of an enum's value, which may be given by name or by number, and is the first by default."""
    value = message.get(field, 0)
    return dict(enumerate(names)).get(int(value), names[0]) if str(value).isdigit() else str(value).upper()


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
        cited = [reference.get("id", "") for reference in document.get("metaData", {}).get("externalReferences", [])]
        papers = [name for name in cited if name.upper().startswith("PMID")]
        paper = next(iter(papers or [name for name in cited if name.upper().startswith("DOI")]), paper)
        # A subject's id is "proband" or "II-1" in paper after paper, so it cannot stand for a packet's.
        name = str(document.get("id") or within)
        if "proband" in document or "relatives" in document:
            yield from _rows([document.get("proband"), *document.get("relatives", [])], name, name, paper)
        elif "members" in document:
            yield from _rows(document["members"], name, family, paper)
        elif "subject" in document or document.get("phenotypicFeatures"):
            yield {"patient": name} | _row(document) | {"family": family, "publication": paper}


def _row(packet: dict[str, Any]) -> dict[str, str]:
    features = [(term_id(each["type"]["id"]), _is_excluded(each)) for each in packet.get("phenotypicFeatures", [])]
    # A sign that was excluded at one age and seen at another is one that the patient has had.
    signs = Signs.of((term for term, absent in features if not absent), (term for term, absent in features if absent))
    diagnosed = [
        each["diagnosis"]["disease"]
        for each in packet.get("interpretations", [])
        if _enum(each, "progressStatus", _PROGRESS) in ("SOLVED", "COMPLETED")
        and "disease" in each.get("diagnosis", ())
    ]
    present = [disease["term"] for disease in packet.get("diseases", []) if not _is_excluded(disease)]
    diseases = {term_id(term["id"]): term.get("label") or term["id"] for term in diagnosed or present}
    return {
        "label": next(iter(diseases.values())) if len(diseases) == 1 else "",
        "disease_id": "|".join(diseases),
        "sex": _enum(packet.get("subject", {}), "sex", _SEXES).lower().replace("unknown_sex", ""),
        "terms": "|".join(signs.observed),
        "excluded_terms": "|".join(signs.excluded),
    }
