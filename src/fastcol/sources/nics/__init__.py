"""The host's RDMA ports: their counters, and what they are joined to."""
