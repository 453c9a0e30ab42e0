"""Has only C-level functions; see _forecast.pxd."""
