"""`fastcol doctor --compare`: a trial run of the agent beside NVIDIA's own tools."""
