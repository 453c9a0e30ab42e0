"""What programs use to talk to a server over HTTP."""
