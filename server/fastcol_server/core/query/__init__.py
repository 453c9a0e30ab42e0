"""Answers questions by time range, filter and grouping."""
