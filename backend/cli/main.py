"""The entry point, and the one place where our errors become a message and an exit status."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from backend.cli.annotate import annotate
from backend.cli.connect import connect
from backend.cli.demo import demo
from backend.cli.doctor import doctor
from backend.cli.evaluate import evaluate
from backend.cli.export import export
from backend.cli.import_set import import_set
from backend.cli.predict import predict
from backend.cli.serve import serve
from backend.cli.status import status
from backend.cli.up import up
from backend.cli.worker import worker
from backend.errors import SamdinoError
from model_adapters.errors import ModelError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (up, serve, worker, predict, connect, annotate, evaluate, export, doctor, status, demo):
    app.command()(command)
app.command("import")(import_set)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("label-studio-samdino"))
        raise typer.Exit


@app.callback()
def samdino(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """SAM 2 clicks and Grounding DINO pre-annotation for Label Studio."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A label may not fit the locale.
    try:
        app(prog_name="samdino")
    except (SamdinoError, ModelError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename} cannot be used ({error.strerror}). Check the path and its permissions.")
