"""Incidents, maintenance windows, actions and the audit log in the catalog."""
