"""What each job did with its GPUs."""
