"""The core's commands, and what all of the server's commands share."""
