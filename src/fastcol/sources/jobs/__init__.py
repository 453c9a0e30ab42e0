"""Finds out which jobs hold the GPUs, and which run on them."""
