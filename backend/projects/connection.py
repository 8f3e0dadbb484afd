"""Attaching the backend to a project."""

from contextlib import suppress
from urllib.parse import urlsplit

from backend.errors import InputError, LabelStudioError
from backend.label_studio.api.client import Api, ForbiddenError, Json
from backend.label_studio.config.export_losses import export_losses
from backend.label_studio.config.parsing import Config, parse_config

TITLE = "samdino"


def local_address_refusal(url: str, *settings: str) -> LabelStudioError:
    return LabelStudioError(
        f"Label Studio refuses {url} because it is a local address. Start Label Studio with "
        f"{' and '.join(f'{name}=false' for name in settings)}, then run `samdino connect` again. "
        "SSRF_PROTECTION_ENABLED applies to the whole instance; the alternative is a public address for the backend."
    )


def export_warning(config: Config, project_id: int) -> str | None:
    if not (losses := export_losses(config)):
        return None
    return (
        f"With this config, Label Studio's own export to COCO or YOLO loses objects or labels. {' '.join(losses)} "
        f"Run `samdino export --project {project_id} --format coco --out DIR` instead."
    )


def find_backend(backends: list[Json], url: str) -> Json | None:
    return next((one for one in backends if one["url"].rstrip("/") == url), None) or next(
        (one for one in backends if one["title"] == TITLE), None
    )


def find_webhook(api: Api, project_id: int, url: str) -> Json | None:
    return next(
        (one for one in api.call("GET", "/api/webhooks/", project=project_id) if one["url"] == f"{url}/webhook"), None
    )


def takes_webhook(url: str) -> bool:
    """Label Studio refuses a webhook on a bare host name."""
    host = urlsplit(url).hostname or ""
    return host == "localhost" or "." in host or ":" in host


def _put_webhook(api: Api, project_id: int, url: str, former_url: str) -> None:
    hook = {
        "project": project_id,
        "url": f"{url}/webhook",
        "send_payload": True,
        "send_for_all_actions": True,
        "is_active": True,
    }
    if webhook := find_webhook(api, project_id, url) or find_webhook(api, project_id, former_url):
        api.call("PATCH", f"/api/webhooks/{webhook['id']}/", hook)
    else:
        api.call("POST", "/api/webhooks/", hook)


def create_project(api: Api, title: str, label_config: str) -> tuple[int, bool]:
    """Give the project's id, and whether it is new. One that has this title is left as it is."""
    for project in api.call("GET", "/api/projects/", title=title, page_size=100)["results"]:
        if project["title"] == title:
            return project["id"], False
    return api.call("POST", "/api/projects/", {"title": title, "label_config": label_config})["id"], True


def connect(api: Api, project_id: int, url: str, basic_auth: tuple[str, str] | None) -> list[str]:
    """Safe to repeat. Gives warnings."""
    project = api.project(project_id)
    backends = api.call("GET", "/api/ml/", project=project_id)
    known = find_backend(backends, url)
    auth = dict(zip(("basic_auth_user", "basic_auth_pass"), basic_auth or (), strict=False))
    title = (known and known["title"]) or TITLE
    body = {
        "project": project_id,
        "url": url,
        "title": title,
        "is_interactive": True,
        "auth_method": "BASIC_AUTH" if auth else "NONE",
        **auth,
    }
    try:
        backend = api.call("PATCH", f"/api/ml/{known['id']}", body) if known else api.call("POST", "/api/ml/", body)
        # Label Studio adds the webhook and the model version only when a first attempt goes through whole.
        if takes_webhook(url):
            _put_webhook(api, project_id, url, known["url"].rstrip("/") if known else url)
    except ForbiddenError as error:
        raise local_address_refusal(url, "ML_BLOCK_LOCAL_IP", "SSRF_PROTECTION_ENABLED") from error
    except LabelStudioError as error:
        if "health check failed" in str(error):
            raise LabelStudioError(
                f"Label Studio cannot reach the backend at {url}. Start `samdino up`, "
                "or pass the --url by which Label Studio sees it."
            ) from None
        raise
    if project["show_collab_predictions"] and not project["model_version"]:
        api.call("PATCH", f"/api/projects/{project_id}/", {"model_version": title})
    bare = f"Label Studio takes no webhook at {url}, so upcoming tasks are prepared later. Use a host name with a dot."
    warnings = [] if takes_webhook(url) else [bare]
    with suppress(InputError):  # `samdino doctor` explains a config that cannot be read.
        warnings += filter(None, [export_warning(parse_config(project["label_config"]), project_id)])
    return warnings + [
        f"The project also has the backend {one['title']!r}, and Label Studio asks only the first. "
        "Remove it under Settings > Model."
        for one in backends
        if one["id"] != backend["id"]
    ]
