"""`make bench`: each path beside its baseline, in one run. Run it on an otherwise idle machine."""

import argparse
import tempfile
from pathlib import Path

from tests.benchmarks import (
    accuracy,
    clicks,
    contention,
    detection,
    export,
    islands,
    load,
    projects,
    round_trip,
    soak,
    video,
)
from tests.benchmarks.harness import Bench, hardware

SECTIONS = {
    "clicks": clicks.run,
    "detection": detection.speed,
    "accuracy": accuracy.clicks,
    "bf16": accuracy.bf16,
    "naming": accuracy.naming,
    "zoom": accuracy.zoom,
    "boxes": detection.accuracy,
    "tiles": detection.tiles,
    "islands": islands.run,
    "throughput": load.throughput,
    "busy-programs": contention.busy_programs,
    "stalled-hosts": contention.stalled_hosts,
    "memory": load.memory,
    "scaling": load.scaling,
    "recovery": soak.recovery,
    "soak": soak.run,
    "label-studio": projects.run,
    "bulk-memory": projects.bulk_memory,
    "export": export.run,
    "round-trip": round_trip.run,
    "video": video.run,
    "video-memory": video.memory,
}

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument(
    "sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)} (default: all that have their data)"
)
parser.add_argument("--data", type=Path, help="a COCO folder: instances.json and images/")
parser.add_argument("--dense", type=Path, help="a COCO folder of small objects")
parser.add_argument("--video", type=Path, help="a folder of sequences, each with frames/ and masks/")
parser.add_argument("--frames", type=int, help="video: use only so many of each sequence; video-memory: the short run")
parser.add_argument("--tasks", type=int, default=10_000, help="export: the tasks of the large project")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

print(hardware())
with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), arguments) as bench:
    for name in arguments.sections or SECTIONS:
        print(f"\n== {name}", flush=True)
        try:
            SECTIONS[name](bench)
        except bench.NoDataError as error:
            print(f"Not run: it needs {error}.")
