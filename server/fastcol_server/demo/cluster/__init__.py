"""A simulated training cluster with its fabric, and the faults that can befall it."""
