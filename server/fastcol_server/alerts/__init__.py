"""Rules, incidents, their delivery, and the closed loop."""
