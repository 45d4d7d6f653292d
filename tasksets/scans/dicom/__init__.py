"""DICOM: a file's header, its pixels, and slices as a volume."""
