"""Stored rollups as Prometheus's series, for `/metrics` and forwarding."""
