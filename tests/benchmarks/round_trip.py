"""A real COCO set through `samdino import`, real Label Studio and `samdino export`, compared by pycocotools."""

import contextlib
import io
import time

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from backend.label_studio.config.templates import label_config
from tests.support.label_studio import LabelStudio
from tests.support.processes import samdino


def run(bench):
    source = bench.data("data") / "instances.json"
    before = _load(source)
    has_outlines = any(one.get("segmentation") for one in before.anns.values())
    with LabelStudio(bench.folder / "label-studio") as studio:
        for template in ("boxes", "polygons", "masks") if has_outlines else ("boxes",):
            project = studio.project(label_config(template, [one["name"] for one in before.cats.values()]))
            out = bench.folder / f"round-trip-{template}"
            import_s = _timed(studio, "import", "--project", project, "--coco", source)
            export_s = _timed(studio, "export", "--project", project, "--format", "coco", "--out", out)
            print(f"{template}: import {import_s:.1f} s, export {export_s:.1f} s.", end=" ")
            _compare(before, _load(out / "instances.json"))


def _timed(studio, *arguments):
    start = time.perf_counter()
    done = samdino(*arguments, **studio.variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - start


def _load(path):
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(path)


def _compare(before, after):
    ids = {image["file_name"]: image["id"] for image in after.imgs.values()}
    box_errors, overlaps = [], []
    for image in before.imgs.values():
        for old, new in zip(before.imgToAnns[image["id"]], after.imgToAnns[ids[image["file_name"]]], strict=True):
            assert before.cats[old["category_id"]]["name"] == after.cats[new["category_id"]]["name"]
            assert old.get("iscrowd", 0) == new["iscrowd"]
            if new["segmentation"]:
                overlaps.append(coco_mask.iou([before.annToRLE(old)], [after.annToRLE(new)], [0])[0, 0])
            else:
                box_errors.append(np.abs(np.subtract(old["bbox"], new["bbox"])).max())
    if overlaps:
        print(f"{len(overlaps)} outlines at a mean IoU of {np.mean(overlaps):.4f}, the worst {min(overlaps):.4f}.")
    if box_errors:
        print(f"{len(box_errors)} boxes, off by at most {max(box_errors):.3f} px.")
