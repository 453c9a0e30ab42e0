"""Puts the core and the features together as the server's processes."""
