"""Training runs beside the hardware that they ran on."""
