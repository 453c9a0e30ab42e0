"""Has only C-level functions; see _entropy.pxd."""
