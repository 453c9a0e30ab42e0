"""Turns labelled series, as Prometheus and OpenTelemetry have them, into batches."""
