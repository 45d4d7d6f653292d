"""What a file is, from its first bytes and then its name."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding

Format = Literal["picture", "tiff", "dicom", "nifti", "nrrd", "metaimage"]

_PHOTOS = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".jp2", ".pgm", ".ppm", ".heic", ".heif", ".hif")
NOT_DICOM_SUFFIXES = (*_PHOTOS, ".tif", ".tiff", ".nii", ".nii.gz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SUFFIXES = (*NOT_DICOM_SUFFIXES, *DICOM_SUFFIXES)

HEIC = rb".{4}ftyp(.{4}){0,8}?he(i[cxms]|v[cx])"  # Any of the brands that it lists.
_SIGNATURES: dict[Format, bytes] = {
    # DICOM comes first, as its preamble may hold a TIFF header. With no preamble, a low tag of group 2 or 8 opens it.
    "dicom": rb".{128}DICM|(\x02\0|\x08\0)[\0-\x20]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "picture": rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|RIFF.{4}WEBP|GIF8[79]a|\0\0\0\x0cjP  |P[2356]\s+(#|\d+\s+\d)|"
    + HEIC,
    "nrrd": rb"NRRD000",
    "nifti": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
}


def recognise(path: Path, start: bytes) -> Format | None:
    """The format of a file that begins with these bytes, if it is one that is read."""
    for name, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return name
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            if re.match(_SIGNATURES["nifti"], zlib.decompressobj(31).decompress(start, 348), re.DOTALL):
                return "nifti"
        return "nifti" if path.name.lower().endswith((".nii", ".nii.gz")) else None
    named = path.suffix.lower() in (".mha", ".mhd")
    return "metaimage" if (named or start.startswith(b"ObjectType")) and b"NDims" in start else None


def first_bytes(path: Path) -> bytes:
    with decoding(path), path.open("rb") as file:
        return file.read(1024)


def format_of(path: Path) -> Format:
    """The format by content, since names lie. Raises `InputError` where there is none that is read."""
    start = first_bytes(path)
    if found := recognise(path, start):
        return found
    if not start:
        raise InputError(f'"{path}" is empty (0 bytes). Copy or export it again.')
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f'"{path}" is a Git LFS pointer, not the file itself. Run "git lfs pull" to fetch it.')
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f'"{path}" is a web page, as a failed download leaves. Download it again.')
    if path.suffix.lower() == ".hdr":
        raise InputError(f'"{path}" is not NIfTI, and an Analyze header does not tell left from right. Convert it.')
    if path.name.lower().endswith(SUFFIXES):
        raise damaged(path, "it does not start as a picture or a volume does")
    raise InputError(
        f'"{path}" is not a picture or a volume. '
        "Give PNG, JPEG, HEIC, TIFF, BMP, WebP, DICOM, NIfTI, NRRD or MetaImage files."
    )


def is_dicom(path: Path) -> bool:
    """Whether the file is DICOM, or is so named and is nothing else."""
    found = recognise(path, first_bytes(path))
    return found == "dicom" or (found is None and path.suffix.lower() in DICOM_SUFFIXES)


def is_scan(path: str | os.PathLike[str]) -> bool:
    """Whether this file is a picture, DICOM or a volume, as against a stray such as Thumbs.db or notes.txt.

    A damaged file with a scan's extension is one, so that it gets an error later instead of vanishing.
    """
    file = Path(path)
    name = file.name.lower()
    if name.startswith((".", "dicomdir")) or file.is_dir():
        return False
    if name.endswith(SUFFIXES):
        return True
    # Bare voxels beside a header may start with any bytes, a signature's included.
    if name.endswith((".raw", ".zraw")) or (name.endswith(".img") and file.with_suffix(".hdr").exists()):
        return False
    return file.is_file() and recognise(file, first_bytes(file)) is not None


def files_under(folder: Path) -> list[Path]:
    """All files at any depth, sorted, but for hidden ones. Links are followed, each folder once."""
    found: list[Path] = []
    seen = set()

    def refuse(error: OSError) -> None:
        raise InputError(f'The folder "{error.filename}" cannot be read: {error.strerror}. Check the path.')

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(found)


def data_files(path: Path) -> list[Path]:
    """The files that hold the voxels of a detached header (.mhd, .nhdr, .hdr); none for any other file."""
    if path.suffix.lower() == ".hdr":
        return [path.with_suffix(".IMG" if path.suffix.isupper() else ".img")]
    if recognise(path, first_bytes(path)) not in ("nrrd", "metaimage"):
        return []
    field = re.search(r"(?im)^\s*(?:ElementDataFile\s*[=:]|data ?file:)\s*(.*?)\s*$", text_header(path))
    if field is None or field[1].upper() == "LOCAL":
        return []
    if field[1].startswith("LIST") or re.search(r"%\d*d", field[1]):
        raise InputError(f'"{path}" spreads its voxels over a list of files. Save the volume as one file.')
    return [path.parent / field[1]]


def text_header(path: Path) -> str:
    """The header of a NRRD or MetaImage file."""
    with decoding(path), path.open("rb") as file:
        start = file.read(1 << 20)
    end = re.search(rb"\n\r?\n" if start.startswith(b"NRRD") else rb"(?m)^\s*ElementDataFile\s*[=:].*", start)
    if end is None and len(start) == 1 << 20:
        raise damaged(path, "its header has no end")
    return start[: end.end() if end else None].decode(errors="surrogateescape")
