"""`fastcol alerts` and `fastcol doctor --site`."""
