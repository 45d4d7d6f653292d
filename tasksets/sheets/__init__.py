"""Decoding a file: CSV, Excel, their cells, phenopackets and OBO."""
