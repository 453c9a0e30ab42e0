"""Has only C-level names; see _pending.pxd."""
