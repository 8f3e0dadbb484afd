"""Mask quality against labelled objects."""

from collections import defaultdict

import cv2
import numpy as np
from PIL import Image

from backend.datasets.coco_reader import read_coco
from backend.label_studio.config.templates import label_config
from backend.label_studio.editor.regions import read_regions
from model_adapters.geometry.masks import mask_iou
from tests.benchmarks import stock
from tests.benchmarks.harness import spread, timed_post
from tests.support.bodies import box, config, point, request
from tests.support.processes import Backend


def objects(bench):
    """Every second image, with up to three objects of 1,024 px or more that are not crowds."""
    for path, truths in bench.coco()[::2]:
        if masks := [one.mask.to_array() for one in truths if one.mask and not one.crowd and one.mask.area >= 1024][:3]:
            yield path, masks


def next_click(truth, mask):
    """The deepest point of the error, and whether it is positive."""
    depths = [
        cv2.distanceTransform(np.pad(error, 1).astype(np.uint8), cv2.DIST_L2, 0)[1:-1, 1:-1]
        for error in (truth & ~mask, mask & ~truth)
    ]
    positive = bool(depths[0].max() >= depths[1].max())
    y, x = np.unravel_index(depths[not positive].argmax(), truth.shape)
    return int(x), int(y), positive


def entries(clicks, shape):
    return [point(100 * x / shape[1], 100 * y / shape[0], positive=positive) for x, y, positive in clicks]


def mask_of(results, shape):
    return read_regions(results)[0].mask.to_array() if results else np.zeros(shape, bool)


def clicks(bench):
    scores = defaultdict(list)
    with Backend() as up:
        for path, truths in objects(bench):
            url, _ = bench.serve(path), bench.stock(stock.embed, bench.checkpoint, path)
            for truth in truths:
                ours, theirs = np.zeros_like(truth), np.zeros_like(truth)
                our_clicks, their_clicks, logits = [], [], None
                for number in range(1, 6):
                    our_clicks.append(next_click(truth, ours))
                    ours = mask_of(up.results(request(url, entries(our_clicks, truth.shape))), truth.shape)
                    their_clicks.append(next_click(truth, theirs))
                    theirs, logits = bench.stock(
                        stock.refine,
                        bench.checkpoint,
                        [one[:2] for one in their_clicks],
                        [one[2] for one in their_clicks],
                        logits,
                    )[1]
                    scores["ours", number].append(mask_iou(ours, truth))
                    scores["sam2", number].append(mask_iou(theirs, truth))
                    if our_clicks == their_clicks:
                        scores["agreement"].append(mask_iou(ours, theirs))
                    if number == 3 and (
                        polygon := up.results(request(url, entries(our_clicks, truth.shape), config("PolygonLabels")))
                    ):
                        scores["polygon"].append(mask_iou(mask_of(polygon, truth.shape), ours))
                        scores["vertices"].append(len(polygon[0]["value"]["points"]))
    for side in ("ours", "sam2"):
        print(
            f"Mean IoU of {len(scores[side, 1])} objects after 1, 3 and 5 clicks, {side}:",
            *(f"{np.mean(scores[side, n]):.4f}" for n in (1, 3, 5)),
        )
    print(
        f"Agreement with sam2 on the same prompts: median {np.median(scores['agreement']):.4f} "
        f"(n={len(scores['agreement'])}), target 0.99"
    )
    print(
        f"Polygon against mask: median IoU {np.median(scores['polygon']):.3f}, "
        f"mean {np.mean(scores['polygon']):.3f}, median vertices {np.median(scores['vertices']):.0f}"
    )


def bf16(bench):
    """First clicks, where the choice among three masks is the near-tie."""
    scores = defaultdict(list)
    with (
        Backend() as exact,
        Backend("--precision", "bf16", "--no-bf16-guard") as off,
        Backend("--precision", "bf16", "--bf16-guard") as on,
    ):
        for path, truths in objects(bench):
            url = bench.serve(path)
            for number, truth in enumerate(truths):
                body, masks = request(url, entries([next_click(truth, np.zeros_like(truth))], truth.shape)), {}
                for name, backend in {"fp32": exact, "bf16, guard off": off, "bf16, guard on": on}.items():
                    seconds, results = timed_post(backend, body)
                    masks[name] = mask_of(results, truth.shape)
                    scores[name].append(
                        (
                            mask_iou(masks[name], truth),
                            mask_iou(masks[name], masks["fp32"]),
                            np.nan if number else seconds,
                        )
                    )
    for name, rows in scores.items():
        labelled, agreement, seconds = np.array(rows).T
        print(
            f"{name:<16} first click {np.nanmedian(seconds) * 1000:.0f} ms, mean IoU {labelled.mean():.4f}, "
            "agreement with fp32: "
            f"median {np.median(agreement):.4f}, worst {agreement.min():.3f}, "
            f"{(agreement < 0.95).sum()} of {len(rows)} under 0.95"
        )


def zoom(bench):
    """Each photo, unscaled, in a large image made of others. The baseline sees only the whole image."""
    samples, scores = bench.coco(), defaultdict(list)
    with Backend() as up:
        for start in range(0, min(len(samples), 96), 24):
            canvas, small = Image.new("RGB", (3840, 2560)), []
            for index, (path, truths) in enumerate(samples[start : start + 24]):
                left, top = index % 6 * 640, index // 6 * 640
                canvas.paste(Image.open(path).convert("RGB"), (left, top))
                fitting = [
                    one.mask
                    for one in truths
                    if one.mask
                    and not one.crowd
                    and one.mask.area >= 200
                    and max(np.subtract(one.mask.bounds[2:], one.mask.bounds[:2])) <= 90
                ]
                small += [(mask, left, top) for mask in fitting[:2]]
            canvas.save(path := bench.folder / f"mosaic-{start}.jpg", quality=95)
            url, _ = bench.serve(path), bench.stock(stock.embed, bench.checkpoint, path)
            for mask, left, top in small:
                truth = np.zeros((2560, 3840), bool)
                truth[top : top + mask.size_wh[1], left : left + mask.size_wh[0]] = mask.to_array()
                x, y, _ = next_click(mask.to_array(), np.zeros(mask.size_wh[::-1], bool))
                corners = np.add(mask.bounds, (left, top) * 2).reshape(2, 2)
                percent = corners / canvas.size * 100
                prompts = {
                    "point": (entries([(x + left, y + top, True)], truth.shape), [(x + left, y + top)], [1]),
                    "box": ([box(*percent[0].tolist(), *(percent[1] - percent[0]).tolist())], corners, [2, 3]),
                }
                for name, (ours, points_xy, labels) in prompts.items():
                    whole = bench.stock(stock.refine, bench.checkpoint, points_xy, labels, None)[1][0]
                    scores[name].append(
                        (mask_iou(mask_of(up.results(request(url, ours)), truth.shape), truth), mask_iou(whole, truth))
                    )
    for name, rows in scores.items():
        print(
            (
                f"{len(rows)} objects of at most 90 px in 10 MP images, {name}: mean IoU {{:.3f}} with crops, "
                f"{{:.3f}} without"
            ).format(*np.mean(rows, 0))
        )


def naming(bench):
    """How often a click without a label gets the right one, with no earlier region to go by."""
    xml = label_config("polygons", read_coco(bench.data("data") / "instances.json").labels)
    right, first_s, later_s = [], [], []
    with Backend() as up:
        for path, truths in bench.coco():
            url = bench.serve(path)
            for number, truth in enumerate([one for one in truths if one.mask and not one.crowd][:10]):
                inside = truth.mask.to_array()
                x, y, _ = next_click(inside, np.zeros_like(inside))
                value = {"x": 100 * (x + 0.5) / inside.shape[1], "y": 100 * (y + 0.5) / inside.shape[0]}
                click = {"id": str(number), "from_name": "point", "to_name": "image", "value": value}
                seconds, results = timed_post(up, request(url, [click], xml))
                (later_s if number else first_s).append(seconds)
                right.append([region.label for region in read_regions(results)] == [truth.label])
    print(f"{np.mean(right):.0%} of {len(right)} clicks were named rightly.")
    print(f"First on an image that was not prepared {spread(first_s)}; later {spread(later_s)}")
