"""The `samdino` command: one module for each subcommand."""
