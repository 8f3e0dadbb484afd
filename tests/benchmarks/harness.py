"""What the sections share: images, the baseline's process, timing and printing."""

import http.client
import json
import multiprocessing
import platform
import random
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from backend.datasets.coco_reader import read_coco
from backend.projects.evaluation.samples import coco_samples
from backend.worker.runtime.environment import usable_cores
from tests.benchmarks import stock
from tests.support.bodies import request
from tests.support.media_server import MediaServer
from tests.support.pictures import PHOTOS
from tests.support.processes import SAM

SIZES = {"0.3 MP": (640, 480), "2 MP": (1632, 1224), "12 MP": (4000, 3000)}


class Bench(ExitStack):
    class NoDataError(Exception):
        pass

    def __init__(self, folder, arguments):
        super().__init__()
        self.folder, self.arguments, self.random = folder, arguments, random.Random(7)
        self.media, self._numbers = self.enter_context(MediaServer()), count()
        self._photos = sorted((arguments.data / "images").iterdir() if arguments.data else PHOTOS.glob("*.jpg"))

    def data(self, name):
        if folder := getattr(self.arguments, name):
            return folder
        raise self.NoDataError(f"--{name}")

    def coco(self, name="data"):
        """Each image's path and its labelled regions, by ascending id."""
        path = self.data(name) / "instances.json"
        ids = {image["file_name"]: image["id"] for image in json.loads(path.read_bytes())["images"]}
        samples = sorted(coco_samples(read_coco(path)), key=lambda sample: ids[sample.name])
        return [(self.data(name) / "images" / one.name, one.truth()) for one in samples]

    def new_image(self, size_wh=None):
        """A file that no cache has seen: its path and its URL."""
        number = next(self._numbers)
        image = Image.open(self._photos[number * 7 % len(self._photos)]).convert("RGB")
        image = image.crop((number // len(self._photos) % 60, 0, *image.size))
        (image.resize(size_wh, Image.Resampling.BICUBIC) if size_wh else image).save(
            path := self.folder / f"{number}.jpg", quality=90
        )
        return path, self.serve(path)

    def serve(self, path):
        return self.media.add(
            f"{next(self._numbers)}-{path.name}", lambda handler: handler.reply(200, path.read_bytes())
        )

    def spot(self):
        return self.random.uniform(15, 85), self.random.uniform(15, 85)

    @cached_property
    def checkpoint(self):
        from tests.support.reference import write_checkpoint

        return write_checkpoint(SAM, self.folder / "sam2.pt")

    def stock(self, function, *arguments):
        """Call a function of `stock` in a process of its own with default settings. Gives its seconds and its value."""
        time.sleep(0.03)  # Idle threads of the other side spin for a moment.
        return self._process.submit(stock.timed, function, *arguments).result()

    @cached_property
    def _process(self):
        return self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))


def timed_post(backend, body, pause_s=0.03):
    """Seconds from connecting to the parsed reply, and its results."""
    data = json.dumps(body).encode()
    time.sleep(pause_s)
    start = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", backend.port)
    connection.request("POST", "/predict", data, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = json.loads(response.read())
    seconds = time.perf_counter() - start
    connection.close()
    assert response.status == 200, reply
    return seconds, reply["results"][0] and reply["results"][0]["result"]


def bulk_request(url, label_config):
    """A second task, which fails at once, makes it a bulk request. A lone task would also start a warm-up."""
    return request([url, "none"], label_config=label_config)


def spread(seconds):
    return f"{np.median(seconds) * 1000:8.1f} ms (p95 {np.percentile(seconds, 95) * 1000:7.1f}, n={len(seconds)})"


def faster(title, ours, baseline, target):
    ratio = np.median(baseline) / np.median(ours)
    print(f"{title:<44}{spread(ours)}  against {spread(baseline)}  {ratio:6.2f}x faster, target {target}", flush=True)
    return ratio


def relative(title, ours, reference, target, statistic=np.median):
    ratio = statistic(ours) / np.median(reference)
    print(
        f"{title:<44}{spread(ours)}  against {spread(reference)}  {ratio:6.2f}x its time, target at most {target}",
        flush=True,
    )


def resident_mb(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def peak_mb(pid):
    """The most that the process has ever held, by the kernel's count."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def hardware():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    libraries = ", ".join(f"{library} {version(library)}" for library in ("torch", "transformers", "sam2"))
    return f"{name[1] if name else platform.processor()}, {usable_cores()} cores; {libraries}"
