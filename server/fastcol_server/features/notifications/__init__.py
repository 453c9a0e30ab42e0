"""Delivers notifications to Alertmanagers and webhooks."""
