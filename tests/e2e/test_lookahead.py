"""The next tasks are prepared before they are opened."""

import pytest

from backend.label_studio.config.templates import label_config
from tests.support.bodies import point
from tests.support.pictures import disc, encoded
from tests.support.processes import wait_for

BALLS = label_config("boxes", ["ball"])


@pytest.mark.parametrize("preannotated", [False, True])
def test_in_the_label_stream_the_next_task_is_ready(label_studio, connected, media, preannotated):
    project = label_studio.project(BALLS)
    tasks = label_studio.add_tasks(
        project, [{"image": media.add(f"{n}.png", encoded(disc(shade=n)[0]))} for n in range(7)]
    )
    if preannotated:
        label_studio.call(
            "POST",
            f"/api/projects/{project}/import/predictions",
            [{"task": task, "result": [], "model_version": connected.version_for(BALLS)} for task in tasks],
        )
    assert connected.run_here("connect", "--project", project).returncode == 0
    (backend,) = label_studio.call("GET", f"/api/ml?project={project}")

    assert label_studio.call("GET", f"/api/projects/{project}/next")["id"] == tasks[0]
    label_studio.call("POST", f"/api/tasks/{tasks[0]}/annotations", {"result": []})
    wait_for(lambda: media.count("3.png") >= (1 if preannotated else 2))
    wait_for(lambda: not connected.pool.redis.keys("rq:job:*"))
    fetches, misses = media.count("1.png"), connected.counter("interactive", "cache_misses")

    opened = label_studio.call("GET", f"/api/projects/{project}/next")
    context = {"result": [point(50, 50, label="ball")]}
    reply = label_studio.call(
        "POST", f"/api/ml/{backend['id']}/interactive-annotating", {"task": tasks[1], "context": context}
    )

    assert opened["id"] == tasks[1]
    assert len(opened["predictions"]) == 1
    assert len(reply["data"]["result"]) == 2
    assert (fetches, media.count("1.png")) == (1 if preannotated else 2,) * 2
    assert connected.counter("interactive", "cache_misses") == misses
    assert media.count("6.png") == 0


def test_a_forged_webhook_cannot_name_a_file(connected, media):
    task = {"id": 1, "data": {"image": media.add("a.png", b"")}}
    body = {
        "action": "TASKS_CREATED",
        "tasks": [task],
        "task": task,
        "project": {"id": 99999, "label_config": label_config("masks", ["a"])},
    }
    assert connected.http.post("/webhook", json=body).status_code == 200
    connected.wait_for_log("Could not look ahead in project 99999", 30)
    assert media.requests == []
