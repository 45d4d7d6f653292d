"""Decoding a file: pictures, TIFF, DICOM, volumes, masks, slides and recordings."""
