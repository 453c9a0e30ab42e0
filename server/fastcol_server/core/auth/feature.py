"""Tokens are kept as a feature's tables are, since the catalog lies below them."""

from fastcol_server.core.util.feature import Feature

AUTH = Feature(__package__, tables=("tokens:Tokens",))
