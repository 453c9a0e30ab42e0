"""The fastcol server. Everything in this package is internal."""
