"""The commands about jobs, usage and capacity."""
