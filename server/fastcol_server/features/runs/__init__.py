"""Training runs and their artefacts, beside the hardware that they ran on."""
