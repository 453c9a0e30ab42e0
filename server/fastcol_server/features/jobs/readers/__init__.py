"""Reads what a scheduler knows of its jobs and nodes.

`tables` and `sacct_json` turn a file into rows of text, `rows` turns each into a job, and `reading`
reads a whole file. `sacct`, `sinfo` and `sacctmgr` poll Slurm.
"""
