"""Where the installed GPU-hours went."""
