"""`samdino export` through real Label Studio, beside the SDK's converter on the same annotations."""

import json
import subprocess
import time

import numpy as np
from label_studio_sdk.converter.brush import mask2rle
from PIL import Image, ImageDraw

from backend.label_studio.config.templates import label_config
from tests.benchmarks import stock
from tests.benchmarks.harness import peak_mb
from tests.support.label_studio import LabelStudio
from tests.support.pictures import encoded, photo
from tests.support.processes import SAMDINO, environment

SIZE_WH, MASKS_PER_TASK, LABELS = (640, 480), 3, ["a", "b", "c"]
CONFIG = label_config("masks", LABELS)


def run(bench):
    bench.media.otherwise = encoded(photo("coffee").resize(SIZE_WH), "JPEG", quality=90)
    masks = [mask2rle(_blob(bench.random)) for _ in range(200)]
    with LabelStudio(bench.folder / "label-studio") as studio:
        for count in (bench.arguments.tasks // 10, bench.arguments.tasks):
            project = _project(bench, studio, masks, count)
            start = time.perf_counter()
            (tasks_file := bench.folder / f"{count}.json").write_text(json.dumps(studio.export(project)))
            fetch_s = time.perf_counter() - start
            theirs_s, _ = bench.stock(stock.convert_brushes, CONFIG, tasks_file, bench.folder / f"sdk-{count}")
            urls = [f"{bench.media.url}/{number}.jpg" for number in range(count)]
            images_s, _ = bench.stock(stock.download, urls, bench.folder / f"sdk-{count}")
            print(
                f"{count} tasks. The SDK: {theirs_s:.1f} s to convert, {images_s:.1f} s to download the images. "
                f"Getting its JSON file from Label Studio, which is not counted: {fetch_s:.1f} s"
            )
            for options in (["coco", "--no-images"], ["coco"], ["yolo-seg"]):
                out = bench.folder / f"{count}{''.join(options)}"
                seconds, megabytes = _export(studio, project, out, options)
                baseline_s = theirs_s if "--no-images" in options else theirs_s + images_s
                print(
                    f"  --format {' '.join(options):<18}{seconds:7.1f} s, {megabytes:4.0f} MB at the peak, "
                    f"against {baseline_s:.1f} s: {baseline_s / seconds:4.1f}x faster, target 2",
                    flush=True,
                )
            written = json.loads((bench.folder / f"{count}coco/instances.json").read_bytes())
            assert (len(written["images"]), len(written["annotations"])) == (count, count * MASKS_PER_TASK)


def _blob(random):
    """An uneven shape, from 40 to 300 px across."""
    radius, x, y = random.uniform(20, 150), random.uniform(100, 540), random.uniform(100, 380)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    radii = radius * np.array([random.uniform(0.7, 1) for _ in angles])
    image = Image.new("L", SIZE_WH)
    ImageDraw.Draw(image).polygon(list(zip(x + radii * np.cos(angles), y + radii * np.sin(angles), strict=True)), 255)
    return np.array(image)


def _project(bench, studio, masks, count):
    def task(number):
        results = [
            {
                "id": f"{number}-{label}",
                "from_name": "mask",
                "to_name": "image",
                "type": "brushlabels",
                "original_width": SIZE_WH[0],
                "original_height": SIZE_WH[1],
                "value": {"format": "rle", "rle": bench.random.choice(masks), "brushlabels": [label]},
            }
            for label in LABELS[:MASKS_PER_TASK]
        ]
        return {"data": {"image": f"{bench.media.url}/{number}.jpg"}, "annotations": [{"result": results}]}

    project = studio.project(CONFIG)
    for start in range(0, count, 500):
        studio.add_tasks(project, [task(number) for number in range(start, min(start + 500, count))])
    return project


def _export(studio, project, out, options):
    """The whole command, from its start to its end."""
    command = [*SAMDINO, "export", "--project", str(project), "--out", str(out), "--format", *options]
    start, megabytes = time.perf_counter(), 0
    process = subprocess.Popen(
        command, env=environment(**studio.variables), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            megabytes = peak_mb(process.pid)
        except TypeError:  # It has just ended.
            continue
        time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, megabytes
