"""What leaves the server for other systems: Prometheus's formats, CSV and Parquet."""
