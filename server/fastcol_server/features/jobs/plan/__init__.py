"""The capacity plan: how many GPUs of what kind the stored jobs need."""
