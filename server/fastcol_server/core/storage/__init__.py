"""Time series by entity number. It knows no labels and no jobs."""
