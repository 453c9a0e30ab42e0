"""Turns other sources into batches."""
