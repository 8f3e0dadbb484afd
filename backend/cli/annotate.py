"""`samdino annotate`"""

import time
from collections import Counter
from functools import cache
from typing import Annotated

import typer

from backend.cli.options import Project, View, with_settings
from backend.cli.output import say, show_table, with_progress
from backend.errors import InputError
from backend.label_studio.api.client import Api
from backend.label_studio.config.parsing import Config
from backend.label_studio.config.targets import Outputs
from backend.pool.activity import Progress
from backend.pool.client import Pool
from backend.pool.locks import locked
from backend.preannotation.bulk_run import BulkRun
from backend.preannotation.identity import Identity, identity_of
from backend.projects.batch_lane import batch_models
from backend.retrying import retry_during_outage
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
    """Pre-annotate every task whose prediction is missing or stale. Run it again to resume."""
    api, pool = label_studio_api(settings), pool_client(settings)
    identity = _identity(api, pool, project)
    run = BulkRun(api, pool, project, identity, overwrite=overwrite)
    if dry_run:
        say(f"Would pre-annotate {len(run.task_ids(view, after, limit))} tasks with {identity.version}.")
        return
    say_once = cache(say)

    def wait_for_the_other_run() -> None:
        say_once("Another run is at work on this project. Waiting for it.")
        time.sleep(0.5)

    progress, failures = Progress(project, "annotate"), []
    labels = Counter(dict.fromkeys(_searched_labels(identity.config), 0))  # So that those never found are shown too.
    unfinished: set[int] = set()
    try:
        with locked(pool.redis, f"annotate:{project}", wait_for_the_other_run):
            task_ids = run.task_ids(view, after, limit)
            unfinished.update(task_ids)
            say(f"Pre-annotating {len(task_ids)} tasks with {identity.version}.")
            for outcome in with_progress(run.run(task_ids, progress), len(task_ids)):
                unfinished.discard(outcome.item.id)
                if outcome.error:
                    failures.append((str(outcome.item.id), str(outcome.error)))
                for result in outcome.value.result if outcome.value else []:
                    labels.update(result["value"].get(result["type"]) or result["value"].get("labels", []))
            unfinished.clear()  # Any that are left have been deleted meanwhile.
            retry_during_outage(run.remove_extras)
    finally:
        if progress.done:
            show_table("Regions", ("Label", "Count"), [(label, str(count)) for label, count in labels.most_common()])
            show_table("Failed tasks", ("Task", "Reason"), failures)
        say(f"{progress.done - progress.failed} tasks pre-annotated, {progress.failed} failed.")
        if unfinished and overwrite:
            say(f"To resume, run it again with --after {min(unfinished) - 1}.")
        elif unfinished:
            say("Run it again to resume.")
    if failures:
        raise typer.Exit(1)


def _searched_labels(config: Config) -> list[str]:
    return [query.target.label or "" for source in config.sources for query in Outputs(config, source).queries()]


def _identity(api: Api, pool: Pool, project_id: int) -> Identity:
    label_config = api.project(project_id)["label_config"]
    models, _ = batch_models(pool)
    identity = identity_of(label_config, models)
    if not identity.has_searches:
        raise InputError("The project has no labels to detect. Add labels to an output control, or remove model_skip.")
    return identity
