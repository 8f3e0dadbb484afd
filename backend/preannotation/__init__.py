"""The identity of a project's predictions, and their delivery to Label Studio."""
