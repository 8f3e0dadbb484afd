"""Click latency over HTTP, through the queue."""

import threading
import time
from collections import defaultdict
from itertools import count

import numpy as np

from tests.benchmarks import stock
from tests.benchmarks.harness import SIZES, faster, relative, timed_post
from tests.support.bodies import config, point, request
from tests.support.processes import Backend

IMAGES, CLICKS = 5, 12
OUTPUTS = ("PolygonLabels", "BitmaskLabels", "RectangleLabels")


def run(bench):
    times = defaultdict(list)
    bench.stock(stock.embed_and_click, bench.checkpoint, bench.new_image()[0], (9, 9))
    with Backend() as up, Backend("--precision", "bf16") as half:

        def click(name, url, entries=None, backend=up, task=None, **options):
            body = request(url, entries or [point(*bench.spot())], **options)
            body["tasks"][0] |= task or {}
            seconds, results = timed_post(backend, body)
            times[name].append(seconds)
            return results

        for _ in range(IMAGES):
            for size, size_wh in SIZES.items():
                path, url = bench.new_image(size_wh)
                times["stock first", size].append(
                    bench.stock(stock.embed_and_click, bench.checkpoint, path, np.divide(size_wh, 2))[0]
                )
                click(("first", size), url)
                click(("first bf16", size), url, backend=half)
                for _ in range(CLICKS):
                    x, y = bench.spot()
                    times["stock repeat", size].append(
                        bench.stock(stock.click, bench.checkpoint, (x * size_wh[0] / 100, y * size_wh[1] / 100))[0]
                    )
                    click(("repeat", size), url, [point(x, y)])

            _, url = bench.new_image(SIZES["2 MP"])
            timed_post(up, request(url, label_config=config(attributes='model_skip="true"')))
            time.sleep(3)
            click("after opening", url)
            masks = [click("ignored", url)[0] for _ in range(20)] * 5
            for _ in range(CLICKS):
                spot = bench.spot()
                click("brush", url, [point(*spot)])
                for nudge, output in enumerate(OUTPUTS, 1):  # Nudged, so that the same decode is not remembered.
                    click(output, url, [point(spot[0] + nudge / 1000, spot[1])], label_config=config(output))
                click("100 masks", url, task={"annotations": [{"id": 1, "result": masks}]})
                chain = [point(*bench.spot(), positive=step != 2) for step in range(5)]
                for length in range(1, 6):
                    click("fifth" if length == 5 else "ignored", url, chain[:length])

        busy, bulk = threading.Event(), [bench.new_image(SIZES["0.3 MP"])[1] for _ in range(32)]

        def fill_the_batch_lane():
            for number in count():
                if busy.is_set():
                    return
                up.post(
                    request(
                        bulk[number % 4 :: 4],
                        label_config=config(attributes='model_score_threshold="0.005"'),
                    )
                )

        filler = threading.Thread(target=fill_the_batch_lane)
        filler.start()
        for _ in range(200):
            time.sleep(0.05)
            click("under bulk", url)
        busy.set()
        filler.join()
        for _ in range(100):  # The same, while another image is being embedded for somebody else.
            if not len(times["beside a warm-up"]) % 10:
                timed_post(
                    up,
                    request(bench.new_image(SIZES["0.3 MP"])[1], label_config=config(attributes='model_skip="true"')),
                )
            click("beside a warm-up", url)

    ratios = [
        faster(f"Repeat click, {size}", times["repeat", size], times["stock repeat", size], "1.5x") for size in SIZES
    ]
    print(f"Repeat click, geometric mean: {np.exp(np.log(ratios).mean()):.2f}x faster, target 2x")
    faster("Repeat click against embedding again, 2 MP", times["repeat", "2 MP"], times["stock first", "2 MP"], "70x")
    for size in SIZES:
        faster(f"First click, {size}", times["first", size], times["stock first", size], "2x")
        faster(f"First click in bf16, {size}", times["first bf16", size], times["stock first", size], "3x")
    relative("First click 3 s after opening the task", times["after opening"], times["brush"], "1.5x")
    relative("Fifth click of a refinement", times["fifth"], times["brush"], "1.3x")
    relative("Click on a task with 100 masks", times["100 masks"], times["brush"], "1.5x")
    for name in ("under bulk", "beside a warm-up"):
        relative(f"Click p95 {name}", times[name], times["brush"], "3x", lambda seconds: np.percentile(seconds, 95))
    for output in OUTPUTS:
        relative(f"{output} reply", times[output], times["brush"], "1.3x")
