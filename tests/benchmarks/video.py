"""Tracking against the `sam2` video predictor, prompted by the first frame's box."""

from collections import defaultdict
from contextlib import ExitStack
from itertools import cycle, islice

import numpy as np
from PIL import Image

from backend.label_studio.config.templates import label_config
from model_adapters.geometry import outlines
from model_adapters.geometry.boxes import ious
from model_adapters.geometry.masks import Mask
from tests.benchmarks import stock
from tests.benchmarks.harness import peak_mb, timed_post
from tests.support.pictures import clip, rolling, shown_box, video
from tests.support.processes import Backend

PATIENT = ("--video-deadline", "3000", "--predict-timeout", "3600")
SIDES = {"ours": (), "ours, stride 3": ("--video-stride", "3"), "ours, bf16": ("--precision", "bf16")}


def _body(url, box_percent):
    left, top, right, bottom = map(float, box_percent)
    keyframe = {"frame": 1, "enabled": True, "x": left, "y": top, "width": right - left, "height": bottom - top}
    track = {
        "id": "t",
        "from_name": "box",
        "to_name": "video",
        "type": "videorectangle",
        "value": {"labels": ["a"], "sequence": [keyframe]},
    }
    return {
        "tasks": [{"id": 1, "data": {"video": url}}],
        "label_config": label_config("video", ["a"]),
        "params": {"context": {"result": [track]}},
    }


def _percent(pixel_box, shape):
    return np.divide(pixel_box, shape[::-1] * 2) * 100


def _warm(bench, up):
    frames, boxes = rolling(2)
    timed_post(up, _body(bench.media.add("warm.mp4", clip(frames, rate=25)), boxes["red"][0]))


def run(bench):
    """Scored as boxes, which is what Label Studio gets: ours as the editor interpolates them, after thinning."""
    sequences, seconds, scores = sorted(bench.data("video").iterdir()), defaultdict(float), defaultdict(list)
    bench.stock(stock.load_video_predictor, bench.checkpoint)
    with ExitStack() as running:
        sides = {name: running.enter_context(Backend(*PATIENT, *options)) for name, options in SIDES.items()}
        for up in sides.values():
            _warm(bench, up)
        for sequence in sequences:
            paths, folder = (
                sorted((sequence / "frames").iterdir())[: bench.arguments.frames],
                bench.folder / sequence.name,
            )
            folder.mkdir()
            encoded = clip([Image.open(path) for path in paths], rate=25)
            for frame in video(encoded).frames(range(1, len(paths) + 1), 25):
                # Both sides get the same pixels. sam2 wants this suffix, but reads any format.
                frame.image().save(folder / f"{frame.number}.jpg", "PNG")
            masks = [np.array(Image.open(sequence / "masks" / f"{path.stem}.png").convert("L")) > 127 for path in paths]
            shape, first = masks[0].shape, Mask.from_array(masks[0]).bounds
            truths = [_percent(Mask.from_array(mask).bounds, shape) if mask.any() else None for mask in masks]
            url = bench.media.add(f"{sequence.name}.mp4", encoded)

            elapsed, tracked = bench.stock(stock.track, bench.checkpoint, folder, first)
            boxes = {
                "sam2": [
                    _percent(outlines.rectangle(Mask.from_array(mask))[::2].ravel(), shape) if mask.any() else None
                    for mask in tracked
                ]
            }
            seconds["sam2"] += elapsed
            for name, up in sides.items():
                elapsed, (result,) = timed_post(up, _body(url, truths[0]))
                boxes[name] = [shown_box(result["value"]["sequence"], frame) for frame in range(1, len(paths) + 1)]
                seconds[name] += elapsed
            for name, found in boxes.items():
                pairs = list(zip(found, truths, strict=True))[1:]
                scores[name] += (
                    row := [
                        float(ours is truth) if ours is None or truth is None else ious(ours, truth)
                        for ours, truth in pairs
                    ]
                )
                peak = f", peak so far {peak_mb(sides[name].workers('video')[0].pid):.0f} MB" if name in sides else ""
                print(f"  {sequence.name}, {len(paths)} frames, {name}: {np.mean(row):.3f}{peak}", flush=True)
    frames = len(scores["sam2"]) + len(sequences)
    for name, total in seconds.items():
        print(
            f"{name:<16}{total / frames:.2f} s a frame, {seconds['sam2'] / total:.2f}x, "
            f"mean box IoU {np.mean(scores[name]):.4f} over {frames} frames"
        )


def memory(bench):
    """Each length gets a new worker."""
    (frames, boxes), short, peaks = rolling(10), bench.arguments.frames or 8, []
    for count in (short, 10 * short):
        url = bench.media.add(f"{count}.mp4", clip(list(islice(cycle(frames + frames[::-1]), count)), rate=25))
        with Backend(*PATIENT) as up:
            _, (result,) = timed_post(up, _body(url, boxes["red"][0]))
            peaks.append(peak_mb(up.workers("video")[0].pid))
        print(f"{result['value']['sequence'][-1]['frame']} frames: peak {peaks[-1]:.0f} MB", flush=True)
    print(f"{peaks[1] / peaks[0] - 1:+.1%}, target at most +10%")
