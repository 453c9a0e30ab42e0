"""The commands that work on a whole data folder."""
