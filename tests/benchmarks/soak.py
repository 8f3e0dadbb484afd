"""Recovery times, and a bounded soak on loopback in which workers are killed."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np

from backend.label_studio.editor.regions import read_regions
from backend.media.location import locate
from backend.pool.local import private_folder
from backend.pool.presence import slot_for
from tests.benchmarks.harness import resident_mb, timed_post
from tests.benchmarks.load import front_pid
from tests.support.bodies import config, point, request
from tests.support.pictures import disc, encoded
from tests.support.processes import Backend, RedisServer, wait_for

REQUESTS, CLIENTS, KILL_EVERY_S = 10_000, 16, 30
TWO = ("--workers", "interactive,interactive")


def recovery(bench):
    with RedisServer() as redis, Backend(*TWO, REDIS_URL=redis.url) as up, ThreadPoolExecutor() as threads:
        for _ in range(3):
            workers = wait_for(
                lambda: len(found := {one.slot: one for one in up.workers("interactive")}) == 2 and found
            )
            url = bench.new_image()[1]
            answer = threads.submit(timed_post, up, request(url, [point(50, 50)]))
            time.sleep(0.3)
            os.kill(workers[slot_for(locate(url, 1, 1).key, workers)].pid, signal.SIGKILL)
            print(f"Worker killed mid-click: answered {answer.result()[0]:.1f} s after the click, target 6 s")
        wait_for(lambda: len(up.workers("interactive")) == 2)
        timed_post(up, request(url, [point(50, 50)]))
        redis.restart()
        start = time.monotonic()
        wait_for(
            lambda: (
                up.http.get("/ready").status_code == 200 and up.post(request(url, [point(40, 50)])).status_code == 200
            )
        )
        print(f"Redis restarted: ready and answering after {time.monotonic() - start:.1f} s, target 10 s")


def run(bench):
    """Each scene's disc is somewhere else and each request has its own label, so another's answer would show."""
    centres = [(0.15 + 0.23 * (n % 4), 0.25 + 0.5 * (n // 4)) for n in range(8)]
    urls = [
        bench.media.add(f"scene-{n}.png", encoded(disc(centre=centre, radius_px=50)[0]))
        for n, centre in enumerate(centres)
    ]
    outcomes, health, done = Counter(), [], threading.Event()

    def one(number):
        dice, label = random.Random(number), f"label {number}"
        scene, kind = (
            dice.randrange(8),
            dice.choices(["click", "bad image", "bad label", "setup", "preannotation"], [80, 5, 5, 9.5, 0.5])[0],
        )
        (x, y), xml = centres[scene], config(dice.choice(["BrushLabels", "PolygonLabels", "RectangleLabels"]), [label])
        click = [point(100 * x + dice.uniform(-2, 2), 100 * y, label="other" if kind == "bad label" else label)]
        if kind == "setup":
            return f"{kind}: {up.http.post('/setup', json={}).status_code}"
        response = up.post(
            request(urls[scene] + "x" * (kind == "bad image"), None if kind == "preannotation" else click, xml)
        )
        if response.status_code != 200:
            return (
                f"{kind}: {response.status_code} "
                f"{response.json()['error'].replace(urls[scene].removeprefix('http://'), '...')[:60]}"
            )
        regions = read_regions(response.json()["results"][0]["result"])
        right = all(region.label == label for region in regions)
        if kind != "preannotation":
            right &= len(regions) == 1 and np.allclose(
                regions[0].box.xyxy, (x - 1 / 12, y - 1 / 8, x + 1 / 12, y + 1 / 8), atol=0.02
            )
        return f"{kind}: {'right' if right and not kind.startswith('bad') else 'WRONG'}"

    def watch():
        lanes, kill_at = cycle(["interactive", "interactive", "batch"]), time.monotonic() + KILL_EVERY_S
        while not done.wait(0.2):
            start = time.monotonic()
            assert up.http.get("/health").status_code == 200
            health.append(time.monotonic() - start)
            if start > kill_at and (workers := up.workers(next(lanes))):
                os.kill(random.choice(workers).pid, signal.SIGKILL)
                outcomes["workers killed"] += 1
                kill_at += KILL_EVERY_S

    def levels():
        redis, workers = up.pool.redis, [round(resident_mb(worker.pid)) for worker in up.workers("interactive")]
        files = sum(path.lstat().st_size for path in private_folder().iterdir())
        return (
            f"{redis.dbsize()} Redis keys, Redis {redis.info()['used_memory'] / 2**20:.1f} MB, disk {files} B, "
            f"front {resident_mb(front_pid(up)):.0f} MB, workers {workers} MB"
        )

    with Backend(*TWO) as up, ThreadPoolExecutor(CLIENTS + 1) as threads:
        for url in urls:
            up.results(request(url, [point(50, 50)]))
        print("Before:", levels())
        watcher, start = threads.submit(watch), time.monotonic()
        try:
            outcomes.update(threads.map(one, range(REQUESTS)))
        finally:
            done.set()
        watcher.result()
        print(
            f"{REQUESTS} requests from {CLIENTS} clients in {time.monotonic() - start:.0f} s; "
            f"slowest /health {max(health) * 1000:.0f} ms, target 1 s"
        )
        for outcome, count in sorted(outcomes.items()):
            print(f"{count:>7}  {outcome}")
        time.sleep(100)  # The longest lifetime of a key is the predict time-out.
        print("After: ", levels())
        print("Keys left:", dict(Counter(b":".join(key.split(b":")[:2]).decode() for key in up.pool.redis.scan_iter())))
