"""Label Studio's server: starting it, signing in, and calling it."""
