"""Pre-annotation: its speed, its box AP, and what tiles add."""

import numpy as np
from PIL import Image

from backend.label_studio.regions import Region, read_regions
from backend.projects.evaluation.curves import Counts, curves_by_label
from backend.projects.evaluation.matching import match
from backend.projects.evaluation.samples import CocoFile
from model_adapters.interfaces import Box
from tests.benchmarks import stock
from tests.benchmarks.harness import SIZES, bulk_request, faster, timed_post
from tests.support.bodies import config
from tests.support.processes import OWLVIT, Backend

LABELS = ["person", "car", "dog", "cat", "chair", "cup", "bottle", "bird", "table", "bicycle"]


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
        f"All 20 images: {sum(ours[1:]):.1f} s against {sum(theirs[1:]):.1f} s, {sum(theirs[1:]) / sum(ours[1:]):.2f}x; regions {regions[0]} and {regions[1]}"
    )


def accuracy(bench):
    samples = bench.coco()
    labels = [category.name for category in CocoFile.read(bench.data("data") / "instances.json").categories]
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
        print(up.run("evaluate", "--coco", bench.data("data") / "instances.json").stdout.splitlines()[-1])


def tiles(bench):
    with Backend() as up:
        for group, is_in in (("large", lambda side: side >= 2048), ("small", lambda side: side < 2048)):
            samples = [(path, truths) for path, truths in bench.coco("dense") if is_in(max(Image.open(path).size))]
            for tile in (None, 1024, 512, 256):
                counts, seconds = Counts(), 0
                for path, truths in samples:
                    labels = sorted({truth.label for truth in truths})
                    xml = config("RectangleLabels", labels, f'model_tile_size="{tile}"' if tile else "")
                    elapsed, results = timed_post(up, bulk_request(bench.serve(path), xml))
                    curves = curves_by_label([match(truths, read_regions(results))], labels)
                    counts, seconds = sum((curve.counts(0) for curve in curves.values()), counts), seconds + elapsed
                print(
                    f"{len(samples)} {group} images, {counts.truths} objects, tiles {tile}: recall {counts.recall or 0:.2f}, "
                    f"precision {counts.precision or 0:.2f}, {seconds / max(len(samples), 1):.1f} s an image",
                    flush=True,
                )
