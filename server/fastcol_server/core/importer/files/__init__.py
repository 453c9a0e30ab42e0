"""Reads the files that people already have.

`text`, `delimited`, `formats`, `numbers`, `stamps` and `tally` know nothing of GPUs and serve any
table. `gpulog` is the way in for GPU logs.
"""
