"""Pre-annotation: its speed, its box AP, and what tiles add."""

import json

import numpy as np
from PIL import Image

from backend.datasets.coco_reader import read_coco
from backend.label_studio.editor.regions import read_regions
from backend.projects.evaluation.curves import Counts, curves_by_label
from backend.projects.evaluation.matching import match
from backend.regions import Region
from model_adapters.interfaces import Box
from tests.benchmarks import stock
from tests.benchmarks.harness import SIZES, bulk_request, faster, timed_post
from tests.support.bodies import config
from tests.support.processes import OWLVIT, Backend

LABELS = ["person", "car", "dog", "cat", "chair", "cup", "bottle", "bird", "table", "bicycle"]
SPELT_OUT = {"RBC": "red blood cell", "WBC": "white blood cell"}


def speed(bench):
    from tests.support.random_dino import write_random_dino

    dino, ours, theirs = write_random_dino(bench.folder / "dino", full_size=True), [], []
    with Backend("--detector", dino) as up:
        for _ in range(6):
            path, url = bench.new_image(SIZES["0.3 MP"])
            theirs.append(bench.stock(stock.detect, str(dino), path, ". ".join(LABELS) + ".", 0.35)[0])
            ours.append(timed_post(up, bulk_request(url, config("RectangleLabels", LABELS)))[0])
    faster("Grounding DINO, random weights", ours[1:], theirs[1:], "3.5x")

    xml, ours, theirs, regions = config("BrushLabels", LABELS), [], [], np.zeros(2, int)
    with Backend() as up:
        for _ in range(21):
            path, url = bench.new_image()
            seconds, found = bench.stock(
                stock.preannotate, bench.checkpoint, path, LABELS, up.workers("batch")[0].default_threshold
            )
            theirs.append(seconds)
            seconds, results = timed_post(up, bulk_request(url, xml))
            ours.append(seconds)
            regions += (len(results), found)
    faster("Pre-annotation with masks, one image", ours[1:], theirs[1:], "2x")
    print(
        f"All 20 images: {sum(ours[1:]):.1f} s against {sum(theirs[1:]):.1f} s, "
        f"{sum(theirs[1:]) / sum(ours[1:]):.2f}x; regions {regions[0]} and {regions[1]}"
    )


def accuracy(bench):
    samples = bench.coco()
    labels = read_coco(bench.data("data") / "instances.json").labels
    xml, scored = config("RectangleLabels", labels, 'model_score_threshold="0.01"'), {"ours": [], "stock OWL-ViT": []}
    with Backend() as up:
        for path, truths in samples:
            scored["ours"].append(match(truths, read_regions(up.results(bulk_request(bench.serve(path), xml)))[:100]))
            boxes, scores, numbers = bench.stock(
                stock.detect, OWLVIT, path, [[f"a photo of a {label}" for label in labels]], 0.01
            )[1]
            boxes = boxes / (Image.open(path).size * 2)
            found = [
                Region(labels[numbers[n]], Box(*boxes[n].tolist()), None, float(scores[n]), ("image", 0))
                for n in np.argsort(-scores)[:100]
            ]
            scored["stock OWL-ViT"].append(match(truths, found))
        for name, matched in scored.items():
            precisions = [curve.average_precision() for curve in curves_by_label(matched, labels).values()]
            print(f"Box AP, {name}: {np.mean([value for value in precisions if value is not None]):.4f}")
        boxes_only = json.loads((bench.data("data") / "instances.json").read_bytes())
        for annotation in boxes_only["annotations"]:
            del annotation["segmentation"]  # Thresholds are judged on boxes, and masks would only cost time.
        (bench.folder / "instances.json").write_text(json.dumps(boxes_only))
        (bench.folder / "images").symlink_to((bench.data("data") / "images").absolute())
        print(up.run("evaluate", "--coco", bench.folder / "instances.json").stdout.splitlines()[-1])


def tiles(bench):
    with Backend() as up:
        default, everything = up.workers("batch")[0].default_threshold, bench.coco("dense")
        for group, is_large in (("large", True), ("small", False)):
            samples = [(path, truths) for path, truths in everything if (max(Image.open(path).size) > 1024) == is_large]
            labels = sorted({truth.label for _, truths in samples for truth in truths})
            for tile in (None, 512):
                xml = config("RectangleLabels", labels, f'model_score_threshold="0.03" model_tile_size="{tile or ""}"')
                for label, phrase in SPELT_OUT.items():
                    xml = xml.replace(f'"{label}"', f'"{label}" predicted_values="{phrase}"')
                answers = [timed_post(up, bulk_request(bench.serve(path), xml)) for path, _ in samples]
                scored = [
                    match(truths, read_regions(results))
                    for (_, truths), (_, results) in zip(samples, answers, strict=True)
                ]
                print(
                    f"{len(samples)} {group} images, tiles {tile}, "
                    f"{np.mean([one[0] for one in answers]):.1f} s an image"
                )
                for threshold in (default, 0.03):
                    counts = sum((one.counts(threshold) for one in curves_by_label(scored, labels).values()), Counts())
                    print(
                        f"  at {threshold}: recall {counts.recall:.2f} of {counts.truths}, "
                        f"precision {counts.precision or 0:.2f}"
                    )
