"""A worker's life, and how its jobs share the model thread, the cores and the memory."""
