"""The jobs: how a request becomes one, and what a worker does for it."""
