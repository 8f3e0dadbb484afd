"""`samdino export`"""

from pathlib import Path
from typing import Annotated

import typer

from backend.cli.options import Project, View, with_settings
from backend.cli.output import say, show_left_out, show_table, with_progress
from backend.datasets.formats import Format
from backend.datasets.split import read_split
from backend.errors import InputError
from backend.label_studio.api.stored_tasks import all_tasks, tasks_among
from backend.label_studio.config.parsing import parse_config
from backend.projects.transfer.exporting import LEFT_OUT_FILE, Export
from backend.settings import Settings
from backend.wiring import label_studio_api, media_downloader


@with_settings("media_hosts", "download_timeout")
def export(
    settings: Settings,
    project: Project,
    format: Annotated[Format, typer.Option(help="yolo and voc hold boxes; coco and yolo-seg hold outlines too.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="The set's folder. An earlier export in it is replaced.")],
    split: Annotated[
        str | None, typer.Option(metavar="80/10/10", help="The shares of train, val and, if wanted, test.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another number gives another split.")] = 0,
    view: View = None,
    predictions: Annotated[
        bool, typer.Option("--predictions", help="Where a task has no annotation, take its latest prediction.")
    ] = False,
    no_images: Annotated[bool, typer.Option("--no-images", help="Write the labels only.")] = False,
    skip_unreachable: Annotated[
        bool,
        typer.Option("--skip-unreachable", help="Write the set even if the server of some images does not answer."),
    ] = False,
) -> None:
    """Write a project's annotations and images as a training set. Run it again to resume, or to bring it up to date."""
    shares, api = read_split(split, seed), label_studio_api(settings)
    details = api.project(project)
    config = parse_config(details["label_config"])
    run = Export(
        project, config, media_downloader(settings, api.access), format, shares, not no_images, skip_unreachable
    )
    if view is None:
        total, tasks = details["task_number"], all_tasks(api, project, predictions=predictions)
    else:
        task_ids = sorted(api.ids_in_view(project, view))
        total, tasks = len(task_ids), tasks_among(api, project, task_ids, predictions=predictions)

    say(f"Exporting {details['title']!r}, which has {total} tasks{' in this view' if view else ''}.")
    for _ in with_progress(run.run(tasks, out), total):
        pass

    if run.is_written:
        _show_counts(run)
    show_left_out(run.left_out, run.failures, "Tasks")
    if not run.images:
        fix = "Mend the failures above." if run.failures.counts else "Submit some annotations, or pass --predictions."
        raise InputError(f"No task could be exported, so no set was written. {fix}")
    if not run.is_written:
        raise InputError(
            f"The images of {run.unreachable_tasks} tasks could not be reached, so no new set was written. Run this "
            "again to resume, or pass --skip-unreachable to go without them."
        )
    for note in _notes(run):
        say(note)
    listed = f" {LEFT_OUT_FILE} lists all that was left out." if run.left_out.counts or run.failures.counts else ""
    say(f"Wrote {run.objects.total()} objects on {run.images.total()} images to {out}.{listed}")
    if failed := run.failures.counts.total():
        raise InputError(f"The set lacks the {failed} tasks that failed. Mend them and run this again.")


def _show_counts(run: Export) -> None:
    parts = list(run.split.shares)

    def row(title: str, counts: list[int]) -> list[str]:
        return [title, *map(str, counts if len(parts) == 1 else [*counts, sum(counts)])]

    columns = [part or "All" for part in parts] + (["All"] if len(parts) > 1 else [])
    objects = [row(label, [run.objects[label, part] for part in parts]) for label in run.labels]
    show_table("Objects", ("Label", *columns), objects)
    images = [
        row("All", [run.images[part] for part in parts]),
        row("Without objects", [run.negatives[part] for part in parts]),
    ]
    show_table("Images", ("", *columns), images)


def _notes(run: Export) -> list[str]:
    notes = [f"The {part} part has no image yet." for part in run.split.shares if not run.images[part]]
    if others := run.labels[run.config_label_count :]:
        notes.append(f"These labels are not written in the config, and come last: {', '.join(map(repr, others))}.")
    if run.predicted_tasks:
        notes.append(f"The labels of {run.predicted_tasks} tasks are predictions, which nobody has checked.")
    if run.format in (Format.YOLO, Format.YOLO_SEG) and len(run.split.shares) == 1:
        notes.append("Without --split, data.yaml validates on the training images.")
    return notes
