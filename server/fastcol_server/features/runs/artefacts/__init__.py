"""Checkpoints and other files of training runs, kept as chunks beside the telemetry."""
