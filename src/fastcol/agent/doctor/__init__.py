"""`fastcol doctor`: what this host offers the agent, and how to get what it lacks."""
