"""Decoding a file: pictures, TIFF, DICOM, volumes and masks."""
