"""`samdino predict`"""

import json
from pathlib import Path
from typing import Annotated, Literal

import httpx
import msgspec
import typer

from backend.cli.options import with_settings
from backend.cli.output import say, show_table
from backend.errors import InputError, SamdinoError, UnavailableError
from backend.label_studio.config.templates import TemplateName, label_colour, label_config, split_labels
from backend.label_studio.editor.regions import read_regions
from backend.label_studio.protocol import PredictRequest, Result
from backend.local_paths import read_image_file
from backend.media.images import decode_any_image
from backend.overlay import draw_regions
from backend.projects.local_files import task_for
from backend.regions import Region
from backend.settings import Settings


@with_settings("host", "port")
def predict(
    settings: Settings,
    images: Annotated[list[Path], typer.Argument(help="Image files.", show_default=False)],
    labels: Annotated[str, typer.Option(help="What to look for, comma-separated.", show_default=False)],
    overlay: Annotated[
        Path | None, typer.Option(file_okay=False, help="Folder for copies with the regions drawn on them.")
    ] = None,
    template: Annotated[Literal["masks", "polygons", "boxes"], typer.Option(help="The kind of region.")] = "masks",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print Label Studio's results, one line for each image.")
    ] = False,
) -> None:
    """Try a running backend on image files, without Label Studio."""
    names, failed, written = split_labels(labels), False, set[Path]()
    for path in images:
        try:
            image = decode_any_image(read_image_file(path), path.name)
            results = _ask(settings, PredictRequest([task_for(path)], label_config(TemplateName(template), names)))
        except UnavailableError:
            raise
        except SamdinoError as error:
            typer.echo(f"{path}: {error}", err=True)
            failed = True
            continue
        regions = read_regions(results)
        if as_json:
            print(json.dumps({"image": str(path), "result": results}))
        else:
            show_table(
                str(path),
                ("Label", "Score", "Left, top, right, bottom", "Mask pixels"),
                [_row(one, image.size) for one in regions],
            )
        if overlay:
            overlay.mkdir(parents=True, exist_ok=True)
            target = overlay / f"{path.stem}.overlay.png"
            if target in written:
                target = overlay / f"{path.stem}.{len(written) + 1}.overlay.png"
            written.add(target)
            drawn = [(one, label_colour(names.index(one.label)), f"{one.label} {one.score:.2f}") for one in regions]
            draw_regions(image, drawn).save(target)
            if not as_json:
                say(f"Drew {target}")
    if failed:
        raise typer.Exit(1)


def _ask(settings: Settings, request: PredictRequest) -> list[Result]:
    try:
        response = httpx.post(
            f"{settings.front_url}/predict",
            content=msgspec.json.encode(request),
            auth=settings.basic_auth,
            timeout=600,
            trust_env=False,
        )
        reply = response.json()
    except (httpx.HTTPError, ValueError):
        raise UnavailableError(
            f"No backend answers at {settings.front_url}. Start `samdino up`, or pass its --port."
        ) from None
    if response.status_code == UnavailableError.status:
        raise UnavailableError(reply["error"])
    if response.is_error or "errors" in reply:
        raise InputError(
            reply["errors"][0]["error"] if "errors" in reply else reply.get("error", f"HTTP {response.status_code}")
        )
    return list(reply["results"][0]["result"]) if reply["results"][0] else []


def _row(region: Region, size_wh: tuple[int, int]) -> tuple[str, ...]:
    box = ", ".join(f"{edge:.0f}" for edge in region.box_px(size_wh))
    return region.label, f"{region.score:.2f}", box, str(region.mask.area) if region.mask else ""
