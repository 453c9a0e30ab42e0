"""The wire protocol of docs/protocol.md. Only `credentials` and `local` do I/O."""
