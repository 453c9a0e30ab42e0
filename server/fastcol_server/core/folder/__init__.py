"""The data folder, and the child processes that work on it."""
