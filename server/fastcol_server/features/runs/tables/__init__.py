"""Runs and their metrics in the catalog."""
