"""Flags made from the settings, so that each is declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from backend.settings import Settings, read_settings, variable_of

FRONT = ("host", "port", "url", "allow_anonymous", "predict_timeout", "lookahead")
MODELS = (
    "device",
    "precision",
    "detector_device",
    "bf16_guard",
    "segmenter",
    "segmenter_config",
    "detector",
    "threads",
    "cache_dir",
)
WORKER = (*MODELS, "cache_mb", "hang_timeout", "media_hosts", "download_timeout", "video_deadline", "video_stride")

Project = Annotated[int, typer.Option("--project", min=1, help="The project's number, as in its URL.")]
OptionalProject = Annotated[int | None, typer.Option("--project", min=1, help="The project's number, as in its URL.")]
View = Annotated[int | None, typer.Option(min=1, help="Only the tasks of this Data Manager tab (tab= in its URL).")]


def with_settings(*fields: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each of these settings, and pass it the `Settings` as its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**arguments: Any) -> None:
            flags = {field: value for field in fields if (value := arguments.pop(field)) is not None}
            command(read_settings(**flags), **arguments)

        own = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
        ][1:]
        parameters = [*own, *map(_flag, fields)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(field: str) -> inspect.Parameter:
    info = Settings.model_fields[field]
    default = f" Default: {info.default}." if info.default_factory is None and info.default else ""
    option = typer.Option(help=f"{info.description}{default} ({variable_of(field)})", show_default=False)
    kind: Any = info.annotation
    return inspect.Parameter(
        field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
