"""Each task has one current prediction: after the config changes, and when people and runs meet on a task."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from backend.label_studio.config.templates import label_config
from tests.support.media_server import MediaServer
from tests.support.processes import MODELS_VERSION, wait_for
from tests.support.released import rectangle, region

BALLS = label_config("boxes", ["ball"])
RENAMED = BALLS.replace('"ball"', '"toy" predicted_values="ball"')
PEOPLE = count()


class Project:
    def __init__(self, label_studio, up, media, tasks, front=None, **fields):
        self.studio, self.up, self.id = label_studio, up, label_studio.project(BALLS, **fields)
        self.marks, urls = zip(*(up.new_image(media) for _ in range(tasks)), strict=True)
        self.tasks = label_studio.add_tasks(self.id, [{"image": url} for url in urls])
        if front:
            self.connect(front)

    def connect(self, front):
        self.studio.call("POST", "/api/ml", {"project": self.id, "url": front.url, "title": "samdino"})

    def annotate(self, *options):
        done = self.up.run_here("annotate", "--project", self.id, *options)
        assert done.returncode == 0, done.output + done.error
        return done.output

    def configure(self, xml):
        self.studio.call("PATCH", f"/api/projects/{self.id}/", {"label_config": xml})

    def labels(self):
        """Those of each prediction of each task."""
        return [[labels_in(one) for one in task["predictions"]] for task in self.studio.tasks(self.id)]

    def open(self, index):
        return self.studio.call("GET", f"/api/tasks/{self.tasks[index]}", params={"project": self.id})


def labels_in(prediction):
    return " ".join(label for result in prediction["result"] for label in result["value"].get("labels", []))


@pytest.fixture(scope="module")
def front(connected):
    """It does not look ahead, so only what a test does changes a project."""
    with connected.another_front("--lookahead", "0") as process:
        yield process


@pytest.fixture
def project(label_studio, connected, media):
    return Project(label_studio, connected, media, 5)


@pytest.mark.parametrize(
    ("changed", "label"),
    [(RENAMED, "toy"), (label_config("boxes", ["ball", "block"]), "ball"), (label_config("boxes", ["block"]), "")],
    ids=["renamed", "added", "removed"],
)
def test_annotate_replaces_the_predictions_that_a_changed_label_made_stale(project, changed, label):
    project.annotate()
    project.configure(changed)

    assert "Pre-annotating 5 tasks" in project.annotate()
    assert project.labels() == [[label]] * 5
    assert project.studio.versions(project.id) == [[project.up.version_for(changed)]] * 5


def test_a_change_of_colour_and_layout_leaves_nothing_to_do(project):
    project.annotate()
    project.configure(BALLS.replace("<Label ", '<Label hotkey="b" ').replace("<View>", '<View><Header value="Hi"/>', 1))

    assert "Would pre-annotate 0 tasks" in project.annotate("--dry-run")


@pytest.mark.parametrize("way", ["annotate", "retrieve all", "retrieve one"])
def test_a_released_prediction_is_replaced_and_nothing_else_is_touched(label_studio, project, front, way):
    task, drawn = (
        project.tasks[0],
        region("a", rectangle(1, 1, 9, 9), ("box", "rectangle"), ("label", "labels", "ball")),
    )
    _, released = (
        label_studio.call("POST", "/api/predictions/", {"task": task, "result": [], "model_version": version})["id"]
        for version in ("theirs", MODELS_VERSION)
    )
    label_studio.annotate(task, drawn, parent_prediction=released)
    label_studio.call("POST", f"/api/tasks/{task}/drafts", {"result": drawn})
    project.connect(front)
    before = label_studio.tasks(project.id)[0]

    if way == "annotate":
        project.annotate()
    else:
        label_studio.retrieve(project.id, [task] if way == "retrieve one" else None)

    after = label_studio.tasks(project.id)[0]
    assert label_studio.versions(project.id)[0] == [front.version_for(BALLS), "theirs"]
    assert after["annotations"] == before["annotations"]
    assert after["drafts"] == before["drafts"]
    assert after["predictions"][0] == before["predictions"][0]


def test_the_label_stream_gets_a_new_prediction_in_place_of_a_stale_one(label_studio, project, front):
    project.annotate()
    project.configure(RENAMED)
    project.connect(front)

    assert [labels_in(one) for one in label_studio.next_task(project.id)["predictions"]] == ["toy"]
    assert project.labels()[0] == ["toy"]


def test_the_next_tasks_are_renewed_without_any_command(project, connected):
    project.annotate()
    project.connect(connected)

    project.configure(RENAMED)

    wait_for(lambda: project.labels() == [["toy"]] * 3 + [["ball"]] * 2, every_s=0.3)


def test_a_run_stops_when_the_config_changes_under_it(project, connected, monkeypatch):
    monkeypatch.setattr("backend.preannotation.bulk_run._CHECK_IDENTITY_EVERY_S", 0)
    with ThreadPoolExecutor() as threads:
        with connected.holding("detect", project.marks[0]):
            run = threads.submit(connected.run_here, "annotate", "--project", project.id, "--limit", 1)
            connected.wait_for_call("detect", project.marks[0])
            project.configure(RENAMED)

        assert "changed during the run" in run.result().error
    assert project.labels()[0] == []


def test_two_annotators_who_open_a_task_together_both_get_a_prediction_and_can_submit(
    label_studio, connected, media, front
):
    project = Project(label_studio, connected, media, 1, front, maximum_annotations=2)
    people = [label_studio, label_studio.colleague(f"{next(PEOPLE)}@example.com")]
    with ThreadPoolExecutor() as threads:
        with connected.holding("detect", project.marks[0]):
            opening = []
            for person in people:
                opening.append(threads.submit(person.next_task, project.id))
                wait_for(lambda: connected.tasks_being_opened() == len(opening))
        shown = [future.result()["predictions"] for future in opening]

    assert [[labels_in(one) for one in predictions] for predictions in shown] == [["ball"]] * 2
    for person, (prediction,) in zip(people, shown, strict=True):
        person.annotate(project.tasks[0], prediction["result"], parent_prediction=prediction["id"])


def test_tasks_that_two_annotators_share_are_stored_ahead_so_that_both_get_the_same_one(label_studio, connected, media):
    project = Project(label_studio, connected, media, 8, connected, maximum_annotations=2)
    people = [label_studio, label_studio.colleague(f"{next(PEOPLE)}@example.com")]
    for index in range(8):
        wait_for(lambda index=index: project.labels()[index], every_s=0.2)
        for person, task in [(person, person.next_task(project.id)) for person in people]:
            assert task["id"] == project.tasks[index]
            (prediction,) = task["predictions"]
            person.annotate(task["id"], prediction["result"], parent_prediction=prediction["id"])

    assert project.labels() == [["ball"]] * 8


@pytest.fixture(params=["one front", "two fronts", "two fronts without a key"])
def fronts(request, connected, front):
    """An address that gives predicts to the fronts in turn."""
    if request.param == "one front":
        yield front
        return
    options = {"LABEL_STUDIO_API_KEY": ""} if "without" in request.param else {}
    with (
        connected.another_front("--lookahead", "0", **options) as first,
        connected.another_front("--lookahead", "0", **options) as second,
        MediaServer() as balancer,
    ):
        turns, lock = count(), threading.Lock()

        def relay(handler):
            with lock:
                chosen = (first, second)[next(turns) % 2] if "predict" in handler.path else first
            body = handler.rfile.read(int(handler.headers["Content-Length"] or 0))
            headers = {"User-Agent": handler.headers["User-Agent"]}
            response = chosen.http.request(handler.command, handler.path, content=body, headers=headers)
            handler.reply(response.status_code, response.content)

        balancer.otherwise = relay
        yield balancer


def test_a_task_that_is_opened_during_retrieve_or_twice_at_once_gets_one_prediction(
    label_studio, connected, media, fronts
):
    project = Project(label_studio, connected, media, 3, fronts)
    with ThreadPoolExecutor() as threads:
        with connected.holding("detect", project.marks[2]):
            retrieving = threads.submit(label_studio.retrieve, project.id)
            connected.wait_for_call("detect", project.marks[2])
            opening = [threads.submit(project.open, 2) for _ in range(2)]
            wait_for(lambda: connected.tasks_being_opened() == 2)
        retrieving.result()

        assert [len(future.result()["predictions"]) for future in opening] == [1, 1]
    assert project.labels() == [["ball"]] * 3


def test_a_task_whose_prediction_was_deleted_gets_a_new_one(label_studio, project, front):
    project.connect(front)
    (first,) = project.open(0)["predictions"]
    label_studio.call("DELETE", f"/api/predictions/{first['id']}/")

    assert [labels_in(one) for one in project.open(0)["predictions"]] == ["ball"]


def test_retrieve_works_through_a_front_whose_key_is_wrong(label_studio, project, connected):
    with connected.another_front(LABEL_STUDIO_API_KEY="wrong") as keyless:
        project.connect(keyless)
        label_studio.retrieve(project.id)

    assert project.labels() == [["ball"]] * 5


def test_an_opened_task_that_takes_too_long_is_stored_when_it_is_done(project, connected):
    with connected.another_front("--lookahead", "0", "--predict-timeout", "1") as hasty:
        project.connect(hasty)
        with connected.holding("detect", project.marks[0]):
            assert project.open(0)["predictions"] == []

        wait_for(lambda: project.labels()[0] == ["ball"], every_s=0.2)


def test_a_webhook_cannot_have_predictions_stored_in_a_project_that_is_not_connected(label_studio, connected, media):
    project = Project(label_studio, connected, media, 1, maximum_annotations=2)

    connected.http.post("/webhook", json={"action": "PROJECT_UPDATED", "project": {"id": project.id}})

    connected.wait_for_call("embed", project.marks[0])
    wait_for(lambda: not connected.pool.redis.keys("rq:job:*"))
    connected.wait_for_heartbeat("batch")
    assert project.labels() == [[]]


def test_a_late_prediction_for_an_undone_change_is_not_stored(project, connected):
    project.annotate()
    project.connect(connected)
    with connected.holding("detect", project.marks[0]):
        project.configure(RENAMED.replace('"ball"', '"ball,block"'))
        wait_for(lambda: len(connected.calls("detect", project.marks[0])) == 2)
        project.configure(BALLS)

    connected.wait_for_log(f"Could not prepare task {project.tasks[0]}. The project's labels", 30)
    assert project.labels()[0] == ["ball"]


def test_a_run_waits_for_label_studio_when_its_files_cannot_be_fetched_either(label_studio, connected, media):
    project, outage = Project(label_studio, connected, media, 1), []
    ((path, image),) = media.files.items()

    def fail_once(handler):
        outage.append("files")
        media.files[path] = image
        handler.reply(503)

    def relay(handler):
        if outage == ["files"]:
            outage.append("API")
            return handler.reply(503)
        return label_studio.relay(handler)

    media.files[path] = fail_once
    with MediaServer() as proxy:
        proxy.otherwise = relay
        done = connected.run_here("annotate", "--project", project.id, LABEL_STUDIO_URL=proxy.url)

    assert done.returncode == 0, done.output
    assert project.labels() == [["ball"]]


def test_the_summary_of_a_run_shows_the_labels_that_were_never_found(project):
    project.configure(label_config("boxes", ["ball", "block"]))

    assert {"ball 5", "block 0"} <= project.up.run_here("annotate", "--project", project.id).lines
