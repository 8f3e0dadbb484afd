"""Walking the chain from the queue to a real click, up to the first broken link."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from backend.errors import InputError, LabelStudioError, SamdinoError
from backend.jobs.planning import Planner, task_images
from backend.label_studio.api.client import Api, ForbiddenError, Json
from backend.label_studio.config.parsing import Config, Source, parse_config
from backend.label_studio.config.targets import Outputs
from backend.label_studio.protocol import Entry, Task
from backend.media.images import decode_image
from backend.media.location import described
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import pool_models, ready_in
from backend.projects.connection import export_warning, find_backend, find_webhook, local_address_refusal, takes_webhook
from backend.settings import Settings
from backend.wiring import label_studio_api, media_downloader, pool_client


class Finding(NamedTuple):
    """A link that holds, and what was seen."""

    link: str
    text: str
    is_warning: bool = False


class BrokenLinkError(SamdinoError):
    def __init__(self, message: str, link: str = "") -> None:
        super().__init__(message)
        self.link = link


@contextmanager
def _link(name: str) -> Iterator[str]:
    try:
        yield name
    except SamdinoError as error:
        raise BrokenLinkError(str(error), name) from None


def check_pool(settings: Settings) -> Iterator[Finding]:
    with _link("Queue") as link:
        workers = pool_client(settings).workers()
        yield Finding(link, "answers")
    with _link("Workers") as link:
        yield Finding(
            link, ", ".join(f"{len(ready_in(lane, workers))} {lane}" for lane in (Lane.INTERACTIVE, Lane.BATCH))
        )
    models = [(worker, model) for worker in workers for model in worker.models if model.actual]
    moved = [
        f"{worker.slot} asked for {model.asked} and runs on {model.actual}"
        for worker, model in models
        if model.asked != model.actual
    ]
    yield Finding(
        "Devices", "; ".join(dict.fromkeys(moved)) or ", ".join(sorted({model.actual for _, model in models}))
    )


def check_project(settings: Settings, project_id: int) -> Iterator[Finding]:
    api = label_studio_api(settings)
    with _link("Label Studio") as link, api.access.reaching(), api.access.client() as client:
        if not client.get("/health").is_success:
            raise LabelStudioError(f"{api.access.url} answers, but not as Label Studio does. Correct LABEL_STUDIO_URL.")
        yield Finding(link, api.access.url)
    with _link("Token") as link:
        project = api.project(project_id)
        yield Finding(link, f"opens the project {project['title']!r}")
    backends = api.call("GET", "/api/ml/", project=project_id)
    backend = find_backend(backends, settings.backend_url) or next(iter(backends), None)
    with _link("Local addresses") as link:
        _check_local_addresses(api, project_id, backend["url"].rstrip("/") if backend else settings.backend_url)
        yield Finding(link, "allowed")
    with _link("Backend") as link:
        backend = _check_backend(api, project, backend, backends)
        yield Finding(link, f"attached at {backend['url']}, interactive")
    with _link("Config") as link:
        config = parse_config(project["label_config"])
        source = _check_config(config)
        yield Finding(link, f"results go to {Outputs(config, source).controls[0].name!r}")
    if source.tag == "video":
        with _link("Video") as link:
            yield Finding(link, f"{len(ready_in(Lane.VIDEO, pool_client(settings).workers()))} worker")
        return
    warning = export_warning(config, project_id)
    yield Finding("Export", warning or "Label Studio's own COCO and YOLO hold every object", is_warning=bool(warning))
    with _link("Image") as link:
        if not (tasks := api.page(project_id, size=1)):
            raise InputError("The project has no tasks. Import an image, and run this again.")
        task = msgspec.convert(tasks[0], Task)
        media = task_images(source, task, project_id)[0][0]
        data = media_downloader(settings, api.access).image_file(media)
        width, height = decode_image(data, described(media.url)).size
        yield Finding(link, f"task {task.id}, {width}x{height}")
    with _link("Click") as link:
        point = {"id": "doctor", "to_name": source.name, "type": "keypoint", "value": {"x": 50, "y": 50}}
        context = {"result": [point | {"original_width": width, "original_height": height}]}
        reply = api.call(
            "POST", f"/api/ml/{backend['id']}/interactive-annotating", {"task": task.id, "context": context}
        )
        if "errors" in reply:
            # Label Studio does not pass on our error message, so the click is sent to the pool again to get it.
            pool = pool_client(settings)
            planner = Planner(config, task, project_id, lambda: pool_models(pool.workers()))
            if click := planner.interactive(msgspec.convert(context["result"], list[Entry])):
                pool.run(click, Urgency.NOW, settings.predict_timeout)
            raise SamdinoError(
                "A click works in the pool, but not through Label Studio. See the latest errors in `samdino status`."
            )
        yield Finding(link, "answered through Label Studio")


def _check_local_addresses(api: Api, project_id: int, url: str) -> None:
    """Both requests lack a required field, so nothing is saved. A refusal of the address comes first."""
    probes = {
        "ML_BLOCK_LOCAL_IP": ("/api/ml/", {"url": url, "project": project_id, "is_interactive": "?"}),
        "SSRF_PROTECTION_ENABLED": ("/api/webhooks/", {"url": url, "project": project_id, "send_payload": "?"}),
    }
    blocking = []
    for setting, (path, body) in probes.items():
        try:
            api.call("POST", path, body)
        except LabelStudioError as error:
            blocking += [setting] if isinstance(error, ForbiddenError) else []
    if blocking:
        raise local_address_refusal(url, *blocking)


def _check_backend(api: Api, project: Json, backend: Json | None, backends: list[Json]) -> Json:
    connect = f"Run `samdino connect --project {project['id']}`."
    if backend is None:
        raise SamdinoError(f"The project has no backend. {connect}")
    if backend["id"] != min(one["id"] for one in backends):
        raise SamdinoError(
            "Another backend comes first, and Label Studio asks only that one. Remove it under Settings > Model."
        )
    if backend["state"] != "CO":
        raise SamdinoError(
            f"Label Studio cannot use the backend at {backend['url']}. Check that address and the Basic auth. {connect}"
        )
    if not backend["is_interactive"]:
        raise SamdinoError(f"The backend is not interactive, so clicks do not reach it. {connect}")
    if takes_webhook(backend["url"]) and not find_webhook(api, project["id"], backend["url"].rstrip("/")):
        raise SamdinoError(f"The backend's webhook is missing, so upcoming tasks are prepared late. {connect}")
    return backend


def _check_config(config: Config) -> Source:
    """Give the first image or video that can take results."""
    source = next((source for source in config.sources if Outputs(config, source).controls), config.sources[0])
    outputs = Outputs(config, source)
    outputs.require()
    outputs.queries()
    for control in config.controls_on(source):
        if control.shape in ("keypoint", "rectangle") and (
            control.shape == "keypoint" or control.marked_smart or control.smart_only
        ):
            for label in control.labels:
                outputs.for_label((label.value, label.stored), control.name)
    return source
