"""The demo's project for a folder of images: found again on each run, and kept in step with the labels asked for."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from backend.datasets.sets import LabelledSet
from backend.label_studio.api.client import Api, Json
from backend.label_studio.api.stored_tasks import all_tasks
from backend.label_studio.config.editing import with_labels
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.targets import Outputs
from backend.label_studio.editor.regions import stored_regions
from backend.local_paths import as_text, read_image_file
from backend.media.download import Downloader
from backend.preannotation.stored_predictions import StoredPredictions
from backend.projects.transfer.importing import only_image
from backend.projects.transfer.known_images import KnownImages, digest_of

_TITLE_CHARACTERS = 44  # Label Studio allows 50, and a number may follow.


def find_project(api: Api, downloader: Downloader, folder: Path, name: str, images: LabelledSet) -> Json | None:
    """The one whose description names this folder, or else one of its title that has images of it."""
    projects = _demo_projects(api)
    if described := [project for project in projects if project["description"] == _description(folder)]:
        return described[0]
    for project in projects:
        if project["title"].startswith(_title(name)) and not (project["description"] or "").startswith("Images of "):
            known = KnownImages(api, downloader, project["id"], only_image(parse_config(project["label_config"])))
            if any(known.find(one.path.name, digest_of(read_image_file(one.path))) for one in images.images):
                if not project["description"]:
                    api.call("PATCH", f"/api/projects/{project['id']}/", {"description": _description(folder)})
                return project
    return None


def create_project(api: Api, folder: Path, name: str, label_config: str) -> Json:
    taken = {project["title"] for project in _demo_projects(api)}
    titles = (_title(name) + (f" ({number})" if number > 1 else "") for number in count(1))
    project = {
        "title": next(title for title in titles if title not in taken),
        "description": _description(folder),
        "label_config": label_config,
    }
    return dict(api.call("POST", "/api/projects/", project))


def set_labels(api: Api, project: Json, labels: Sequence[str]) -> list[str]:
    """Give the project these labels, and drop the pre-annotations made for others. Gives those that had to stay."""
    config = parse_config(project["label_config"])
    present = Outputs(config, only_image(config)).label_names
    if set(present) == set(labels):
        return []
    drafts = [draft for task in api.tasks(project["id"], include="id,drafts") for draft in task["drafts"]]
    work = [one.results for task in all_tasks(api, project["id"]) for one in task.annotations]
    work += [draft["result"] for draft in drafts]
    in_use = {label for results in work for region in stored_regions(results) for label in region.labels(config)}
    kept = [label for label in present if label in in_use and label not in labels]
    # Those that stay keep their order, which is that of an export's classes.
    wanted = list(dict.fromkeys([*(label for label in present if label in (*labels, *kept)), *labels]))
    if wanted != present:
        # First, so that a run which is stopped in between leaves no pre-annotation with the old labels.
        stored = StoredPredictions(api, project["id"])
        for task in stored.tasks_with_ours(more_than=0):
            for prediction in task.ours:
                if not task.was_annotated_from(prediction):
                    stored.delete(prediction.id)
        xml = with_labels(project["label_config"], wanted)
        api.call("PATCH", f"/api/projects/{project['id']}/", {"label_config": xml})
    return kept


def _demo_projects(api: Api) -> list[Json]:
    listed = api.call("GET", "/api/projects/", page_size=1000, include="id,title,description,label_config")
    return sorted(listed["results"], key=lambda project: project["id"])


def _title(name: str) -> str:
    return f"Demo: {as_text(name)}"[:_TITLE_CHARACTERS].strip()


def _description(folder: Path) -> str:
    return f"Images of {as_text(folder.resolve())}".strip()
