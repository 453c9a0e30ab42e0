"""Logs that the agent follows, and the faults that they tell of."""
