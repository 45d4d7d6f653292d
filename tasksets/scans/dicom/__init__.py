"""DICOM: a file's header, its pixels, and slices as a volume."""

from tasksets.scans.dicom.header import Header, read_header

__all__ = ["Header", "read_header"]
