"""The network between GPUs: NICs, switches, cables, and the map that joins them."""
