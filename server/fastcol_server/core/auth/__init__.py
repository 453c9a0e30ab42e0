"""Tokens, TLS, and the options that say who must sign in."""
