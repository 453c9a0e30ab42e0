"""A module for each command of the server's package, and what they share."""
