"""Through real Label Studio: a click, the label stream, and bulk runs."""

import time
from contextlib import contextmanager

import numpy as np

from backend.label_studio.config.templates import label_config
from tests.benchmarks.detection import LABELS
from tests.benchmarks.harness import SIZES, resident_mb, spread
from tests.support.bodies import point
from tests.support.label_studio import LEGACY_TOKEN, LabelStudio, copy_database, empty_database
from tests.support.pictures import disc, encoded
from tests.support.processes import Backend, is_running
from tests.support.stand_ins import stand_in_variables

TASKS, SECONDS_PER_TASK = 8, 10


@contextmanager
def _connected(bench, **variables):
    if not (bench.folder / "label-studio").exists():
        copy_database(empty_database(), bench.folder / "label-studio")
    with (
        LabelStudio(bench.folder / "label-studio") as studio,
        Backend(LABEL_STUDIO_URL=studio.url, LABEL_STUDIO_API_KEY=LEGACY_TOKEN, **variables) as up,
    ):
        yield studio, up


def run(bench):
    with _connected(bench) as (studio, up):
        for preannotated in (False, True):
            _stream(bench, studio, up, preannotated)


def bulk_memory(bench):
    with _connected(bench, **stand_in_variables(bench.folder)) as (studio, up):
        for count in (1000, 10_000):
            _bulk_memory(bench, studio, up, count)


def _our_seconds(up):
    lines = up.http.get("/metrics").text.splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if line.startswith('samdino_predict_seconds_sum{kind="preannotation"')
    )


def _stream(bench, studio, up, preannotated):
    project = studio.project(label_config("masks", LABELS))
    for _ in range(20 if preannotated else TASKS):
        studio.upload(project, "photo.jpg", bench.new_image(SIZES["2 MP"])[0].read_bytes())
    if preannotated:
        busy_s, start = up.counter("batch", "busy_seconds"), time.monotonic()
        assert up.run("annotate", "--project", project).returncode == 0
        seconds = time.monotonic() - start
        print(
            f"annotate, 20 images with masks: {seconds:.1f} s in all, "
            f"of which the worker computed {(up.counter('batch', 'busy_seconds') - busy_s) / seconds:.0%}, "
            "target 90%"
        )
    assert up.run("connect", "--project", project).returncode == 0
    (backend,) = studio.call("GET", f"/api/ml?project={project}")

    def click(task):
        """On a new connection, since Label Studio's built-in server stalls for 40 ms on a reused one."""
        start = time.monotonic()
        body = {"task": task, "context": {"result": [point(*bench.spot(), label="cat")]}}
        reply = studio.http.post(
            f"/api/ml/{backend['id']}/interactive-annotating", json=body, headers={"Connection": "close"}
        ).json()
        assert "data" in reply, reply
        return time.monotonic() - start

    shares, ready, clicks = [], [], []
    for _ in range(TASKS):
        before, misses = (
            _our_seconds(up),
            sum(worker.counters.get("cache_misses", 0) for worker in up.workers("interactive")),
        )
        task = studio.call("GET", f"/api/projects/{project}/next")["id"]
        leave_at = time.monotonic() + SECONDS_PER_TASK
        shares.append(_our_seconds(up) - before)
        time.sleep(1)
        click(task)
        ready.append(up.counter("interactive", "cache_misses") == misses)
        time.sleep(leave_at - time.monotonic() - 1.5)
        clicks += [click(task) for _ in range(8)]
        time.sleep(max(leave_at - time.monotonic(), 0))
        studio.call("POST", f"/api/tasks/{task}/annotations", {"result": []})
    print(
        f"Label stream, {'already' if preannotated else 'not'} pre-annotated: from the second task on, "
        "our share of opening is at most "
        f"{max(shares[1:]) * 1000:.1f} ms (target 100; the first took {shares[0] * 1000:.0f}), "
        f"and {sum(ready[1:])} of {TASKS - 1} first clicks found their embedding"
    )
    print(f"Click through Label Studio, 2 MP: {spread(clicks)}", flush=True)


def _bulk_memory(bench, studio, up, count):
    project, url = (
        studio.project(label_config("boxes", ["ball"])),
        bench.media.add("tiny.png", encoded(disc((64, 64))[0])),
    )
    studio.add_tasks(project, [{"image": f"{url}?{number}"} for number in range(count)])
    worker, peaks, start = up.workers("batch")[0].pid, np.zeros(2), time.monotonic()
    with up.start("annotate", "--project", project) as command:
        while is_running(command.process):
            peaks = np.maximum(peaks, (resident_mb(command.popen.pid), resident_mb(worker)))
            time.sleep(0.2)
        assert command.popen.wait() == 0
    stored = studio.call("GET", f"/api/projects/{project}")["total_predictions_number"]
    print(
        f"annotate, {count} tasks, stand-in model: {time.monotonic() - start:.0f} s, {stored} predictions; "
        f"peak memory {peaks[0]:.0f} MB in the command, {peaks[1]:.0f} MB in the worker",
        flush=True,
    )
