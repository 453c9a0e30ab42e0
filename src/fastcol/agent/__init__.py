"""The agent. `service` wires it up; the parts that collect and send are given the time."""
