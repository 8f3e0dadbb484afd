"""What runs beside the models, in a worker process."""
