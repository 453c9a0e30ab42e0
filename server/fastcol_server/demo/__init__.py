"""A simulated fleet for the demo and the benchmarks. None of its data is measured."""
