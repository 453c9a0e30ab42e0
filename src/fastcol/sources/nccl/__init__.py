"""What NCCL writes: its debug log and its inspector's timings."""
