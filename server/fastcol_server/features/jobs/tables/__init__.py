"""Jobs, outages and the hosts' inventory in the catalog."""
