"""`samdino connect`"""

from typing import Annotated

import typer

from backend.cli.options import OptionalProject, with_settings
from backend.cli.output import say
from backend.errors import InputError
from backend.label_studio.config.templates import TemplateName, label_config, split_labels
from backend.projects import connection
from backend.settings import Settings
from backend.wiring import label_studio_api


@with_settings("host", "port", "url")
def connect(
    settings: Settings,
    project: OptionalProject = None,
    create: Annotated[str | None, typer.Option(metavar="TITLE", help="Make a new project with this title.")] = None,
    labels: Annotated[str, typer.Option(help="The new project's labels, comma-separated.", show_default=False)] = "",
    template: Annotated[TemplateName, typer.Option(help="The new project's kind of region.")] = TemplateName.POLYGONS,
) -> None:
    """Attach the backend to a project. It is safe to run again."""
    api = label_studio_api(settings)
    if create and project is None:
        project, is_new = connection.create_project(api, create, label_config(template, split_labels(labels)))
        say(
            f"Created project {project}."
            if is_new
            else f"Project {project} has this title. Its config is left as it is."
        )
    elif project is None or create or labels:
        raise InputError("Pass either --project N, or --create TITLE with --labels.")
    for warning in connection.connect(api, project, settings.backend_url, settings.basic_auth):
        say(f"Warning: {warning}")
    say(f"Connected {settings.backend_url} to {settings.label_studio_url}/projects/{project}/data")
