"""`samdino demo`"""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from backend.cli.options import FRONT, WORKER, with_settings
from backend.cli.output import say
from backend.cli.serve import check_address
from backend.errors import InputError
from backend.label_studio.access import Access
from backend.label_studio.api import Api
from backend.label_studio.local_server import answers, server_command, server_variables
from backend.label_studio.templates import TemplateName, label_config, split_labels
from backend.logs import start_logging
from backend.pool.supervisor import Child, module_command, stop_signal
from backend.projects.connection import connect, create_project
from backend.settings import Settings

_EMAIL = "demo@example.com"
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp")  # The images that Label Studio takes as uploads.


@with_settings(*FRONT, *WORKER)
def demo(
    settings: Settings,
    label_studio: Annotated[
        Path, typer.Option(exists=True, dir_okay=False, help="Label Studio's executable, in an environment of its own.")
    ],
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder to use instead of the sample photos.")
    ] = None,
    labels: Annotated[str, typer.Option(help="The project's labels, comma-separated.")] = "cat,cup,spoon,person,rocket",
    data_dir: Annotated[Path, typer.Option(help="Where Label Studio keeps the projects between runs.")] = Path(".demo"),
    label_studio_port: Annotated[int, typer.Option(min=1, max=65535, help="Label Studio's port.")] = 8080,
) -> None:
    """Start Label Studio and the backend, with a connected project to click in."""
    start_logging(settings.log_level, "demo")
    config, folder = (
        label_config(TemplateName.MASKS, split_labels(labels)),
        images or Path(__file__).with_name("photos"),
    )
    if not (
        photos := sorted(
            path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
        )
    ):
        raise InputError(f"{folder} holds no image ({', '.join(_SUFFIXES)}). Give another folder.")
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
                module_command("backend.pool.tethered", *command),
                server_variables(_EMAIL, **login),
                log_file,
            ),
            Child("samdino", module_command("backend", "up"), variables),
        ]
        cleanup.callback(Child.stop_all, children)
        say(f"Starting Label Studio, which takes about a minute the first time. Its log is {log_file.name}")
        project_id = None
        while not stop.wait(0.3):
            for child in children:
                child.tend()
            if project_id is None and answers(f"{url}/health") and answers(f"{settings.front_url}/ready"):
                api = Api(Access(url, login["token"]))
                project_id, _ = create_project(api, f"Demo: {folder.resolve().name}"[:50], config)
                _upload(api, project_id, photos)
                connect(api, project_id, settings.backend_url, settings.basic_auth)
                say(
                    f"\nOpen {url}/projects/{project_id}/data?labeling=1\nLog in as {_EMAIL} with the "
                    f"password {login['password']}"
                )
                say("Turn on Auto-Annotation, choose the purple tool and a label, and click an object.")


def _login(data_dir: Path) -> dict[str, str]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := data_dir / "login.json").exists():
        file.touch(0o600)
        file.write_text(json.dumps({"password": secrets.token_hex(8), "token": secrets.token_hex(20)}))
    return dict(json.loads(file.read_text()))


def _upload(api: Api, project_id: int, photos: list[Path]) -> None:
    """Each task remembers its file's name, so that the next run adds only what is new."""
    known = {task["meta"].get("file") for task in api.tasks(project_id, include="id,meta")}
    for photo in photos:
        if photo.name not in known:
            files = {"file": (photo.name, photo.read_bytes())}
            (task_id,) = api.call("POST", f"/api/projects/{project_id}/import", files=files, return_task_ids=True)[
                "task_ids"
            ]
            api.call("PATCH", f"/api/tasks/{task_id}/", {"meta": {"file": photo.name}})
