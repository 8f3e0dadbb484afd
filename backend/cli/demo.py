"""`samdino demo`"""

import json
import secrets
import shlex
import sysconfig
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from backend.cli.import_set import import_with_report
from backend.cli.network import check_address
from backend.cli.options import FRONT, WORKER, with_settings
from backend.cli.output import say
from backend.datasets.sets import LabelledSet, SetImage, read_image_folder
from backend.errors import InputError
from backend.label_studio.api.access import Access
from backend.label_studio.api.client import Api
from backend.label_studio.api.local_server import answers, server_command, server_variables
from backend.label_studio.config.editing import with_thresholds
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.templates import TemplateName, label_config, split_labels
from backend.logs import start_logging
from backend.pool.supervisor import Child, module_command, stop_signal
from backend.projects import demo_project
from backend.projects.connection import connect
from backend.projects.transfer.importing import Import
from backend.settings import Settings
from backend.wiring import media_downloader

_EMAIL = "demo@example.com"
SAMPLES = Path(__file__).with_name("photos")
_DEFAULT_LABELS = "person,rocket,helmet,cat,cup,saucer,spoon"
# The first photo then shows its person and one rocket, and leaves the helmet to be clicked.
_SAMPLE_THRESHOLDS = {"rocket": 0.3, "helmet": 1}


@with_settings(*FRONT, *WORKER)
def demo(
    settings: Settings,
    label_studio: Annotated[
        Path, typer.Option(exists=True, dir_okay=False, help="Label Studio's executable, in an environment of its own.")
    ],
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder to use instead of the sample photos.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(help=f"The project's labels, comma-separated. A new one gets {_DEFAULT_LABELS}.")
    ] = None,
    data_dir: Annotated[Path, typer.Option(help="Where Label Studio keeps the projects between runs.")] = Path(".demo"),
    label_studio_port: Annotated[int, typer.Option(min=1, max=65535, help="Label Studio's port.")] = 8080,
) -> None:
    """Start Label Studio and the backend, with a connected project to click in."""
    start_logging(settings.log_level, "demo")
    names = None if labels is None else split_labels(labels)
    photos = read_image_folder(images) if images else sample_photos()
    check_address(settings)
    check_address(settings.model_copy(update={"host": "127.0.0.1", "port": label_studio_port}), "--label-studio-port")
    login, url, stop = _login(data_dir), f"http://127.0.0.1:{label_studio_port}", stop_signal()
    variables = settings.as_variables((*FRONT, *WORKER)) | {
        "LABEL_STUDIO_URL": url,
        "LABEL_STUDIO_API_KEY": login["token"],
    }

    with ExitStack() as cleanup:
        log_file = cleanup.enter_context((data_dir / "label-studio.log").open("ab"))
        command = server_command(label_studio.absolute(), label_studio_port, data_dir.absolute())
        children = [
            Child(
                "Label Studio",
                module_command("backend.pool.supervised_program", *command),
                server_variables(_EMAIL, **login),
                log_file,
            ),
            Child("samdino", module_command("backend", "up"), variables),
        ]
        cleanup.callback(Child.stop_all, children)
        say(f"Starting Label Studio, which takes about a minute the first time. Its log is {log_file.name}")
        is_ready = False
        while not stop.wait(0.3):
            for child in children:
                child.tend()
            if not is_ready and answers(f"{url}/health") and answers(f"{settings.front_url}/ready"):
                is_ready, api = True, Api(Access(url, login["token"]))
                project_id = prepare_project(settings, api, images or SAMPLES, photos, names)
                environment = _write_environment(data_dir, variables | {"SAMDINO_PORT": str(settings.port)})
                say(
                    f"\nOpen {url}/projects/{project_id}/data?labeling=1\n"
                    f"Log in as {_EMAIL} with the password {login['password']}\n\n"
                    f"To use the other commands on it, run this in a second terminal:\n"
                    f"  . {shlex.quote(str(environment))}\n"
                    f"  samdino export --project {project_id} --format coco --out training-set\n\n"
                    "In the editor, turn on Auto-Annotation, take the purple tool, and click an object."
                )


def sample_photos() -> LabelledSet:
    return LabelledSet([SetImage(path.name, path) for path in sorted(SAMPLES.glob("*.jpg"))])


def prepare_project(settings: Settings, api: Api, folder: Path, photos: LabelledSet, labels: list[str] | None) -> int:
    downloader = media_downloader(settings, api.access)
    name = "samples" if folder == SAMPLES else folder.resolve().name
    project = demo_project.find_project(api, downloader, folder, name, photos)
    if project is None:
        xml = label_config(TemplateName.POLYGONS, labels or split_labels(_DEFAULT_LABELS))
        if folder == SAMPLES and not labels:
            xml = with_thresholds(xml, _SAMPLE_THRESHOLDS)
        project = demo_project.create_project(api, folder, name, xml)
    elif labels and (kept := demo_project.set_labels(api, project, labels)):
        say(f"These labels stay in the project, because annotations use them: {', '.join(kept)}.")
    run = Import(api, downloader, project["id"], parse_config(project["label_config"]), photos)
    import_with_report(run)
    if not run.new_tasks + run.unchanged_tasks:
        raise InputError(f"No image of {folder} can be read. Mend those above, or give another folder.")
    for warning in connect(api, project["id"], settings.backend_url, settings.basic_auth):
        say(f"Warning: {warning}")
    return int(project["id"])


def _write_environment(data_dir: Path, variables: dict[str, str]) -> Path:
    """A file for the shell to read, so that the token is never printed."""
    names = ("LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY", "SAMDINO_PORT")
    lines = [f"export {name}={shlex.quote(variables[name])}" for name in names]
    lines.append(f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    file = data_dir.absolute() / "env.sh"
    file.touch(0o600)
    file.write_text("\n".join(lines) + "\n", "utf-8")
    return file


def _login(data_dir: Path) -> dict[str, str]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := data_dir / "login.json").exists():
        file.touch(0o600)
        file.write_text(json.dumps({"password": secrets.token_hex(8), "token": secrets.token_hex(20)}))
    return dict(json.loads(file.read_text()))
