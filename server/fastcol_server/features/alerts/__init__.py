"""Rules, incidents, maintenance windows and the closed loop."""
