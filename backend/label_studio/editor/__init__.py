"""The editor's prompts and results."""
