"""GA4GH phenopackets in JSON, as a sheet with a row for each."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.formats import files_under
from tasksets.common.text import read_text
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.terms import observed

MOST_BYTES = 2**28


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
                found = list(_rows(json.loads(read_text(file, MOST_BYTES, encoding))))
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
    sheet = Sheet(cells.where(cells != ""), "the phenopackets", Path.cwd())
    if others:
        sheet.notes.append(f"{counted(len(others), 'JSON file')} skipped, as no phenopacket: {listed(others, 5)}.")
    if several := [row["patient"] for row in rows if "|" in row["disease_id"]]:
        sheet.notes.append(
            f"{counted(len(several), 'packet')} with several diseases, unlabelled: {listed(several, 5)}."
        )
    return sheet


def _field(message: dict[str, Any], name: str, default: Any) -> Any:
    """Protobuf's JSON may spell a field either way."""
    snake = "".join("_" + letter.lower() if letter.isupper() else letter for letter in name)
    return message.get(name) or message.get(snake) or default


def _rows(document: Any, family: str = "", paper: str = "") -> Iterator[dict[str, str]]:
    """A row for each packet of a packet, a family, a cohort or a list."""
    if isinstance(document, list):
        for item in document:
            yield from _rows(item, family, paper)
    elif isinstance(document, dict):
        references = _field(_field(document, "metaData", {}), "externalReferences", [])
        cited = [reference.get("id", "") for reference in references]
        papers = [name for name in cited if name.upper().startswith("PMID")]
        paper = next(iter(papers or [name for name in cited if name.upper().startswith("DOI")]), paper)
        if "proband" in document:
            yield from _rows([document["proband"], *document.get("relatives", [])], document["id"], paper)
        elif "members" in document:
            yield from _rows(document["members"], family, paper)
        elif "subject" in document or _field(document, "phenotypicFeatures", None):
            yield _row(document) | {"group": paper or family, "publication": paper}


def _row(packet: dict[str, Any]) -> dict[str, str]:
    features = _field(packet, "phenotypicFeatures", [])
    # Version 1 of the schema says "negated".
    excluded = [feature["type"]["id"] for feature in features if feature.get("excluded") or feature.get("negated")]
    diagnosed = [
        each["diagnosis"]["disease"]
        for each in packet.get("interpretations", [])
        if _field(each, "progressStatus", "SOLVED") in ("SOLVED", "COMPLETED")
        and "disease" in each.get("diagnosis", ())
    ]
    present = [disease["term"] for disease in packet.get("diseases", []) if not disease.get("excluded")]
    diseases = {term["id"]: term.get("label") or term["id"] for term in diagnosed or present}
    return {
        # A subject's id is "proband" or "II-1" in paper after paper.
        "patient": str(packet["id"]),
        "label": next(iter(diseases.values())) if len(diseases) == 1 else "",
        "disease_id": "|".join(diseases),
        "sex": str(packet.get("subject", {}).get("sex", "")).lower(),
        "terms": "|".join(observed((feature["type"]["id"] for feature in features), excluded)),
        "excluded_terms": "|".join(excluded),
    }
