"""`samdino import`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from backend.cli.options import Project, with_settings
from backend.cli.output import say, show_left_out, show_table, with_progress
from backend.datasets.coco_reader import read_coco
from backend.datasets.sets import LabelledSet, read_image_folder
from backend.datasets.yolo_reader import read_yolo
from backend.errors import InputError
from backend.label_studio.config.parsing import parse_config
from backend.projects.transfer.importing import PREDICTIONS_VERSION, Import
from backend.settings import Settings
from backend.wiring import label_studio_api, media_downloader


@with_settings("media_hosts", "download_timeout")
def import_set(
    settings: Settings,
    project: Project,
    images: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="A folder of images to label. With --coco: where that file's images are."
        ),
    ] = None,
    coco: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A COCO file, with its images beside it or in images/."),
    ] = None,
    yolo: Annotated[Path | None, typer.Option(exists=True, help="A YOLO set's folder, or its data.yaml.")] = None,
    kind: Annotated[
        Literal["annotations", "predictions"],
        typer.Option("--as", help="Predictions are offered to annotators, who correct and submit them."),
    ] = "annotations",
) -> None:
    """Add a folder of images, or a COCO or YOLO set with its images, to a project. Running it twice adds nothing."""
    labelled_set, api = _read(images, coco, yolo), label_studio_api(settings)
    config = parse_config(api.project(project)["label_config"])
    run = Import(api, media_downloader(settings, api.access), project, config, labelled_set, kind == "predictions")
    import_with_report(run)
    if run.as_predictions and (coco or yolo) and api.project(project)["model_version"] != PREDICTIONS_VERSION:
        say(
            f"To start annotators on these predictions instead of the model's, choose {PREDICTIONS_VERSION!r} under "
            "Settings > Annotation > Prelabeling."
        )
    if failed := run.failures.counts.total():
        raise InputError(f"{failed} images were not imported. Mend them and run this again.")


def import_with_report(run: Import) -> None:
    total = len(run.labelled_set.images)
    say(f"Importing {total} images.")
    for _ in with_progress(run.run(), total):
        pass
    if run.objects:
        show_table("Objects", ("Label", "Count"), [(label, str(count)) for label, count in run.objects.most_common()])
    show_left_out(run.left_out, run.failures, "Files")
    labelled = f", labelled {run.labelled_tasks} that were there" if run.labelled_tasks else ""
    unchanged = f" {run.unchanged_tasks} were there already." if run.unchanged_tasks else ""
    say(f"Added {run.new_tasks} tasks{labelled}.{unchanged}")
    if run.negatives:
        say(f"{run.negatives} images have no object in the set, and are stored as negatives.")


def _read(images: Path | None, coco: Path | None, yolo: Path | None) -> LabelledSet:
    if coco and not yolo:
        return read_coco(coco, images)
    if yolo and not (coco or images):
        return read_yolo(yolo)
    if images and not yolo:
        return read_image_folder(images)
    raise InputError("Pass one of --images DIR, --coco FILE or --yolo DIR. Only --coco also takes --images.")
