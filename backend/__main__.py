"""`python -m backend` is the `samdino` command."""

from backend.cli.main import main

main()
