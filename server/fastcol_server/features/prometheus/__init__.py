"""Prometheus and OpenTelemetry: remote write, OTLP, scrapes, `/metrics` and forwarding."""
