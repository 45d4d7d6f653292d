"""Excel workbooks, as grids of what their cells show."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from tasksets.common.errors import InputError, unknown
from tasksets.common.limits import check_file_size
from tasksets.common.options import Options, check_rows
from tasksets.sheets.headers import HEADER_ROWS, Grid

MOST_UNPACKED_BYTES = 2**30
MOST_CELLS = 200_000_000

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCOMPUTED = re.compile(rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_workbook(path: Path, options: Options) -> dict[str, Grid]:
    """The cells of the named worksheet, or else of all visible ones, by their titles."""
    import openpyxl

    check_file_size(path, 2**30)
    sheet = options.sheet
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MOST_UNPACKED_BYTES:
            raise InputError(
                f'"{path}" unpacks to {unpacked:,} bytes, and the limit is {MOST_UNPACKED_BYTES:,}. Save it as Parquet.'
            )
        # openpyxl warns of styles and drop-down lists, which it would lose only on saving.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            if sheet not in (None, *book.sheetnames):
                raise unknown("worksheet", sheet, book.sheetnames)
            pages = [book[sheet]] if sheet else [page for page in book.worksheets if page.sheet_state == "visible"]
            return {page.title: _grid(path, page, options.most_rows) for page in pages}
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in the ZIP, XML or cell parser, each in its own way.
        raise InputError(
            f'"{path}" cannot be read as an Excel workbook ({error}). Save it again as .xlsx, with no password.'
        ) from error


def _grid(path: Path, page: Any, most_rows: int | None) -> Grid:
    from openpyxl.utils import range_boundaries

    # In read-only mode, which keeps memory low, openpyxl reports neither merged cells nor formulas without a value.
    with page._get_source() as source:
        markup = source.read()
    if formula := _UNCOMPUTED.search(markup):
        raise InputError(
            f'Cell {formula[1].decode()} of "{path}" is a formula that was never computed. Open and save the workbook.'
        )
    page.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
    rows, width = {}, 0
    for number, row in enumerate(page.iter_rows(), start=1):
        if cells := {place: _shown(cell) for place, cell in enumerate(row) if cell.value is not None}:
            rows[number], width = cells, max(width, max(cells) + 1)
        check_rows(f'"{path}"', len(rows) - HEADER_ROWS, most_rows)
        if len(rows) * width > MOST_CELLS:
            raise InputError(f'"{path}" has over {MOST_CELLS:,} cells, which is the limit. Split it.')
    last = max(rows, default=0)
    for merged in _MERGED.findall(markup):
        left, top, _, bottom = range_boundaries(merged.decode())
        if value := rows.get(top, {}).get(left - 1):
            for number in filter(rows.get, range(top, min(bottom, last) + 1)):
                rows[number][left - 1] = value
    return {number: [cells.get(place, "") for place in range(width)] for number, cells in rows.items()}


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) not in (int, float):
        return str(value)
    # A percent sign that is quoted or escaped is only printed. Any other multiplies by 100.
    if "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", cell.number_format):
        return f"{100 * value:.15g}%"
    if abs(value) >= 1e15:
        return f"{value:.14E}"  # Excel keeps 15 digits.
    if value == int(value):
        # A format such as 00000 is how Excel keeps an id's leading zeros.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return str(value)
