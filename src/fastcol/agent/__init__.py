"""The agent. `series`, `collector`, `outbox` and `courier` do no I/O and are given the time."""
