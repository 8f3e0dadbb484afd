"""What a video worker does."""
