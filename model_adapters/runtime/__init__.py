"""What every model needs in order to run: its device and precision, the self-check, and general fast kernels."""
