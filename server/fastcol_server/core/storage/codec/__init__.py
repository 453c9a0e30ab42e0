"""Encodes, merges and scans chunks, in Cython. docs/storage.md has the formats."""
