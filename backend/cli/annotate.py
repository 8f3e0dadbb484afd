"""`samdino annotate`"""

from collections import Counter
from typing import Annotated
from uuid import uuid4

import typer

from backend.cli.options import Project, View, with_settings
from backend.cli.output import say, show_table, with_progress
from backend.pool.activity import Run
from backend.preannotation.bulk_run import Annotation
from backend.projects.runs import holding
from backend.settings import Settings
from backend.wiring import label_studio_api, pool_client


@with_settings("port")
def annotate(
    settings: Settings,
    project: Project,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many tasks.")] = None,
    view: View = None,
    after: Annotated[int, typer.Option(min=0, help="Only the tasks with a higher id than this.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Do every task again, replacing samdino's own predictions.")
    ] = False,
) -> None:
    """Pre-annotate every task that lacks a prediction of the current model version. Run it again to resume."""
    annotation = Annotation(label_studio_api(settings), pool_client(settings), project, overwrite)
    if dry_run:
        say(f"Would pre-annotate {len(annotation.task_ids(view, after, limit))} tasks with {annotation.version}.")
        return
    run, labels, failures = Run(uuid4().hex, project, "annotate"), Counter[str](), []
    unfinished: set[int] = set()
    try:
        with holding(annotation.pool, run, lambda: say("Another run is at work on this project. Waiting for it.")):
            task_ids = annotation.task_ids(view, after, limit)
            unfinished.update(task_ids)
            say(f"Pre-annotating {len(task_ids)} tasks with {annotation.version}.")
            for outcome in with_progress(annotation.run(task_ids, run), len(task_ids)):
                unfinished.discard(outcome.item.id)
                if outcome.error:
                    failures.append((str(outcome.item.id), str(outcome.error)))
                for result in outcome.prediction.result if outcome.prediction else []:
                    labels.update(result["value"].get(result["type"]) or result["value"].get("labels", []))
    finally:
        if run.done:
            show_table("Regions", ("Label", "Count"), [(label, str(count)) for label, count in labels.most_common()])
            show_table("Failed tasks", ("Task", "Reason"), failures)
        say(f"{run.done - run.failed} tasks pre-annotated, {run.failed} failed.")
        if unfinished and run.done < run.total:
            say(
                "Run it again to resume."
                if not overwrite
                else f"To resume, run it again with --after {min(unfinished) - 1}."
            )
    if failures:
        raise typer.Exit(1)
