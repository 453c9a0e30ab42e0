"""The wire protocol of docs/protocol.md. Nothing here does I/O."""
