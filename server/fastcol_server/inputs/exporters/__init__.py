"""What the server and `fastcol import` fetch: exporters, and the history in a Prometheus."""
