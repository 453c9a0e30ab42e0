"""Jobs: their records, what they did with their GPUs, usage and capacity plans."""
