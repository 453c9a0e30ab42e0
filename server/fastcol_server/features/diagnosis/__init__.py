"""Why a job is slow: the slowdown, the rank that the others wait for, and the part to suspect."""
