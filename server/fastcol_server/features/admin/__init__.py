"""Backup, restore, verify, and migration to shared databases."""
