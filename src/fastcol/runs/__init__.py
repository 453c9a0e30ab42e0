"""What a training script uses to record a run."""
