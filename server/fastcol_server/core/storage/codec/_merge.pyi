"""Has only C-level functions; see _merge.pxd."""
