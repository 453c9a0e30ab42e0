"""The cold tier: old days of 1 s data, in a slower folder that may be away for a while."""
