"""Pixels and prompts in, masks and boxes out. Nothing here knows Label Studio or the queue."""
