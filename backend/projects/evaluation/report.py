"""The evaluation as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterator

from backend import html_page
from backend.errors import SamdinoError
from backend.jobs.planning import task_images
from backend.media.download import Downloader
from backend.media.images import decode_image
from backend.overlay import draw_regions
from backend.projects.evaluation.evaluation import COLUMNS, Evaluation, LabelScore
from backend.projects.evaluation.matching import Scored
from backend.regions import Region

_WORST = 12
_MISSED, _WRONG, _RIGHT = "#e6194b", "#f58231", "#2a9d45"


def report(evaluation: Evaluation, scores: list[LabelScore], downloader: Downloader) -> str:
    parts = [
        html_page.paragraph(evaluation.summary(scores)),
        html_page.table("Labels", COLUMNS, [score.row() for score in scores]),
        html_page.heading("Precision against recall"),
        html_page.paragraph("At box IoU 0.5. The ring is the current threshold, and the dot is the proposal."),
        *(html_page.figure(_chart(score), score.label) for score in scores if len(score.curve.truth_samples)),
        html_page.heading("Worst misses"),
        html_page.paragraph(
            "At the current thresholds. Red: missed. Orange: found, but not labelled so. Green: right."
        ),
        *_worst_misses(evaluation, downloader),
    ]
    return html_page.page("samdino evaluation", parts)


def _chart(score: LabelScore) -> str:
    def at(recall: float, precision: float) -> tuple[str, str]:
        return f"{30 + 160 * recall:.1f}", f"{130 - 120 * precision:.1f}"

    line = " ".join(",".join(at(*point)) for point in zip(*score.curve.points(), strict=True))
    marks = ""
    for threshold, style in (
        (score.threshold, 'r="5" fill="none" stroke="#1c1f24"'),
        (score.proposal.threshold, f'r="3.5" fill="{_MISSED}"'),
    ):
        if threshold is not None and (counts := score.curve.counts(threshold)).guesses:
            marks += '<circle cx="{}" cy="{}" {}/>'.format(*at(counts.recall or 0, counts.precision or 0), style)
    return (
        '<svg width="200" height="155" font-size="10" fill="#626a75"><path d="M30 10V130H190" fill="none" '
        'stroke="#aab"/>'
        '<text x="19" y="14">1</text><text x="19" y="141">0</text><text x="186" y="143">1</text><text x="95" '
        'y="145">recall</text>'
        '<text transform="translate(22 92) rotate(-90)">precision</text>'
        f'<polyline points="{line}" fill="none" stroke="#4363d8" stroke-width="1.5"/>{marks}</svg>'
    )


def _worst_misses(evaluation: Evaluation, downloader: Downloader) -> Iterator[str]:
    marked = [_marked(scored, evaluation.thresholds) for scored in evaluation.scored]
    errors = [[region for region, colour, _ in regions if colour != _RIGHT] for regions in marked]
    for index in sorted(range(len(marked)), key=lambda number: -len(errors[number]))[:_WORST]:
        if not errors[index]:
            return
        sample, place = evaluation.samples[index], errors[index][0].image
        try:
            source = evaluation.config.source(place[0]) or evaluation.config.sources[0]
            media, _ = task_images(source, sample.task(), evaluation.project_id)[place[1]]
            image = decode_image(downloader.image_file(media), sample.name)
        except SamdinoError as error:
            yield html_page.figure("", f"{sample.name}: {error}")
            continue
        jpeg = io.BytesIO()
        draw_regions(image, [one for one in marked[index] if one[0].image == place], 800).save(jpeg, "JPEG", quality=80)
        picture = f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
        yield html_page.figure(picture, f"{sample.name}: {len(errors[index])} wrong or missed")


def _marked(scored: Scored, thresholds: dict[str, float]) -> list[tuple[Region, str, str]]:
    kept = [
        one for one in scored.guesses if one.region.score >= thresholds.get(one.region.label, 1) and not one.ignored[0]
    ]
    found = {one.truth for one in kept}
    missed = [(truth, _MISSED, truth.label) for index, truth in enumerate(scored.truths) if index not in found]
    return missed + [
        (one.region, _RIGHT if one.hits[0] else _WRONG, f"{one.region.label} {one.region.score:.2f}") for one in kept
    ]
