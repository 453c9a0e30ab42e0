"""`fastcol why` and `fastcol probes`."""
