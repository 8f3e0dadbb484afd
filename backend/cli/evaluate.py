"""`samdino evaluate`"""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from backend.cli.options import OptionalProject, with_settings
from backend.cli.output import say, show_table, with_progress
from backend.datasets.coco_reader import read_coco
from backend.errors import InputError
from backend.label_studio.config.editing import with_thresholds
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.templates import TemplateName, label_config
from backend.projects.batch_lane import batch_models
from backend.projects.evaluation.evaluation import COLUMNS, Evaluation
from backend.projects.evaluation.report import report as report_html
from backend.projects.evaluation.samples import Sample, coco_samples, project_samples
from backend.settings import Settings
from backend.wiring import label_studio_api, media_downloader, pool_client


@with_settings("port", "media_hosts")
def evaluate(
    settings: Settings,
    project: OptionalProject = None,
    coco: Annotated[
        Path | None, typer.Option(help="A COCO file to score against, with its images beside it or in images/.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many tasks.")] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write the proposed thresholds into the project's label config.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write curves and the worst misses to this HTML file.")
    ] = None,
) -> None:
    """Score the models against work that is already annotated, and propose a threshold for each label."""
    api, pool = label_studio_api(settings), pool_client(settings)
    samples: Iterable[Sample]
    if project and not coco:
        xml = api.project(project)["label_config"]
        total, samples = project_samples(api, project, parse_config(xml))
    elif coco and not project and not apply:
        labelled_set = read_coco(coco)
        xml = label_config(TemplateName.MASKS if labelled_set.has_outlines else TemplateName.BOXES, labelled_set.labels)
        total, samples = len(labelled_set.images), coco_samples(labelled_set)
    else:
        raise InputError("Pass either --project N or --coco FILE. --apply needs a project.")
    if not total:
        raise InputError("There is nothing to score against. Annotate some tasks first.")
    if report:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.touch()  # A path that cannot be written should fail before the work, and not after it.

    evaluation = Evaluation(pool, parse_config(xml), *batch_models(pool), project)
    for _ in with_progress(evaluation.run(islice(samples, limit)), min(total, limit or total)):
        pass
    scores = evaluation.label_scores()
    show_table("Labels", COLUMNS, [score.row() for score in scores])
    say(evaluation.summary(scores))
    if report:
        report.write_text(
            report_html(evaluation, scores, media_downloader(settings, api.access)),
            "utf-8",
        )
        say(f"Wrote {report}")
    proposed = {score.label: score.proposal.threshold for score in scores if score.proposal.threshold}
    if apply and project and proposed:
        # Read again, since somebody may have edited it meanwhile.
        api.call(
            "PATCH",
            f"/api/projects/{project}/",
            {"label_config": with_thresholds(api.project(project)["label_config"], proposed)},
        )
        say(
            f"Set the threshold of {len(proposed)} labels. "
            f"`samdino annotate --project {project}` renews the predictions."
        )
    elif apply:
        say("No threshold was proposed, so the config is unchanged.")
    if evaluation.failures:
        show_table("Not scored", ("Task", "Reason"), evaluation.failures)
        raise typer.Exit(1)
