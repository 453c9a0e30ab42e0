"""Reports on jobs, usage and capacity."""
