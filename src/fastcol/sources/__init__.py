"""What the agent reads on a host. Native samplers write rows; the rest goes to a `Sink`."""
