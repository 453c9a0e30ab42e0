"""Shows the map, and finds the ports that are in trouble."""
