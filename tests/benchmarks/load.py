"""Many annotators, many clicks, and large inputs."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.benchmarks.harness import SIZES, bulk_request, resident_mb, spread, timed_post
from tests.support.bodies import box, config, point, request
from tests.support.processes import Backend


def front_pid(up):
    return next(process.pid for process in up.family() if "serve" in process.cmdline())


def throughput(bench):
    """Each annotator clicks without pause on an image of their own."""
    urls = [bench.new_image(SIZES["2 MP"])[1] for _ in range(16)]
    for workers in (1, 2):
        with Backend("--workers", ",".join(["interactive"] * workers)) as up:

            def annotate(url, seconds=8, up=up):
                end, times = time.monotonic() + seconds, []
                while not times or time.monotonic() < end:
                    times.append(timed_post(up, request(url, [point(*bench.spot())]), 0)[0])
                return times

            with ThreadPoolExecutor(16) as threads:
                list(threads.map(lambda url: annotate(url, 0), urls))
                for people in (1, 4, 16):
                    start = time.monotonic()
                    times = np.concatenate(list(threads.map(annotate, urls[:people])))
                    print(
                        f"{workers} workers, {people:>2} annotators: "
                        f"{len(times) / (time.monotonic() - start):5.1f} clicks a second, {spread(times)}",
                        flush=True,
                    )


def memory(bench):
    with Backend() as up:
        worker = up.workers("interactive")[0].pid
        for image in range(1, 201):
            url = bench.new_image(SIZES["2 MP"])[1]
            for _ in range(25):
                timed_post(up, request(url, [point(*bench.spot())]), 0)
            if image in (1, 60, 100, 150, 200):
                print(
                    f"{image * 25:>5} clicks on {image:>3} images: "
                    f"worker {resident_mb(worker):.0f} MB (cache budget 1024), "
                    f"front {resident_mb(front_pid(up)):.0f} MB",
                    flush=True,
                )
        up.post(bulk_request(url, config(attributes='model_score_threshold="0.005"')))
        print(
            f"Batch worker {resident_mb(up.workers('batch')[0].pid):.0f} MB, "
            f"idle video worker {resident_mb(up.workers('video')[0].pid):.0f} MB"
        )


def scaling(bench):
    """Ten times the input may cost at most ten times the time."""
    with Backend() as up:

        def compare(title, body_for):
            small, large = (np.median([timed_post(up, body_for(scale))[0] for _ in range(3)]) for scale in (1, 10))
            print(f"{title:<40}{small * 1000:8.0f} ms to {large * 1000:6.0f} ms, {large / small:.1f}x", flush=True)

        def sized(scale):
            return bench.new_image((round(3650 * scale**0.5), round(2740 * scale**0.5)))[1]

        def whole():
            return box(10 + bench.random.random(), 10, 70, 70)

        compare("First click, 10 to 100 MP", lambda scale: request(sized(scale), [whole()]))
        urls = {scale: sized(scale) for scale in (1, 10)}
        compare("Repeat click, 10 to 100 MP", lambda scale: request(urls[scale], [whole()]))
        url = bench.new_image(SIZES["2 MP"])[1]
        compare(
            "Pending boxes, 5 to 50", lambda scale: request(url, [box(*bench.spot(), 14, 14) for _ in range(5 * scale)])
        )
        compare(
            "Labels, 30 to 300, first use",
            lambda scale: bulk_request(
                url, config("RectangleLabels", [f"thing {bench.random.random()}" for _ in range(30 * scale)])
            ),
        )
