"""The entry point, and the one place where our errors become a message and an exit status."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from backend.errors import SamdinoError
from model_adapters.errors import ModelError

_COMMANDS = (
    "up",
    "serve",
    "worker",
    "predict",
    "connect",
    "annotate",
    "evaluate",
    "export",
    "import",
    "doctor",
    "status",
    "demo",
)


def create_app(only: str = "") -> typer.Typer:
    """If `only` names a command, the others are not imported, which halves the time that it takes to start."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(samdino)
    for command in [only] if only in _COMMANDS else _COMMANDS:
        name = "import_set" if command == "import" else command  # Of its module, and of its function there.
        app.command(command)(getattr(import_module(f"backend.cli.{name}"), name))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("label-studio-samdino"))
        raise typer.Exit


def samdino(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """SAM 2 clicks and Grounding DINO pre-annotation for Label Studio."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A label may not fit the locale.
    try:
        create_app(only=sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="samdino")
    except (SamdinoError, ModelError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename} cannot be used ({error.strerror}). Check the path and its permissions.")
