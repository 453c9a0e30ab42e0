"""A simulated training cluster with its fabric, and the faults that it can have."""
