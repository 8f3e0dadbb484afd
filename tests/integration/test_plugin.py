"""The backend under the real label-studio-ml 1.0.9 server, in an environment of its own without torch."""

import subprocess

import pytest

from backend.pool.local import local_queue_url
from tests.support.bodies import config, point, recorded, request
from tests.support.pictures import data_uri, disc
from tests.support.processes import ROOT, Backend, environment, need, wait_for

URI = data_uri(disc()[0])


@pytest.fixture(scope="module")
def python():
    path = ROOT / ".venv-plugin/bin/python"
    return need(path.exists() and path, "label-studio-ml (.venv-plugin)")


@pytest.fixture
def plugin(backend, python):
    with Backend(
        command=None,
        program=[python, "-m", "backend.server.plugin"],
        REDIS_URL=local_queue_url(backend.port),
        LOG_LEVEL="DEBUG",
        SAMDINO_DETECTOR="",
    ) as process:
        yield process


def test_a_click_works_straight_after_a_start(plugin):
    assert plugin.results(request(URI, [point(50, 50)]))[0]["type"] == "brushlabels"


def test_two_projects_interleave_and_no_token_is_logged(plugin):
    projects = {"1.1": ("BrushLabels", "a"), "2.2": ("PolygonLabels", "b")}
    for project, (output, label) in projects.items():
        plugin.http.post(
            "/setup", json={"project": project, "schema": config(output, [label]), "access_token": "secret"}
        )
    for project, (output, label) in [*projects.items()] * 2:
        (result,) = plugin.results(request(URI, [point(50, 50, label=label)], config(output, [label]), project))
        assert result["value"][output.lower()] == [label]
    assert "secret" not in plugin.log


def test_it_reports_the_pools_version_and_our_own_errors(plugin, backend):
    version = backend.version_for(config("RectangleLabels"))
    wait_for(lambda: plugin.version_for(config("RectangleLabels")) == version, 5)
    assert (
        plugin.post(request(URI, label_config=config("RectangleLabels"))).json()["results"][0]["model_version"]
        == version
    )
    assert plugin.http.post("/webhook", json=recorded("webhook-annotation-created")).status_code == 200
    assert plugin.http.post("/train", json={}).status_code == 404
    response = plugin.post(request(URI, label_config="<View>"))
    assert response.status_code == 422
    assert list(response.json()) == ["error"]


def run(backend, python, code):
    done = subprocess.run(
        [python, "-c", code],
        env=environment(REDIS_URL=local_queue_url(backend.port)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_class_fits_the_git_versions_constructor(backend, python):
    """The git version cannot be installed from an index, so its base class is stood in for by its signature."""
    body = request(URI, [point(50, 50)])
    code = f"""
import label_studio_ml.api, label_studio_ml.model
class Base:
    def __init__(self, project_id=None, label_config=None):
        self.project_id = project_id
        self.setup()
    def setup(self): pass
label_studio_ml.model.LabelStudioMLBase = Base
from backend.server.plugin import SamdinoModel
body = {body!r}
xml = body["label_config"]
for model in (SamdinoModel("1.1", xml), SamdinoModel(project_id="1.1", label_config=xml)):
    print(model.predict(body["tasks"], **body["params"])[0]["result"][0]["type"])
"""
    assert run(backend, python, code).split() == ["brushlabels"] * 2


def test_under_upstreams_own_launcher_other_machines_are_refused(backend, python):
    code = """
from label_studio_ml.api import init_app
from backend.server.plugin import SamdinoModel
from werkzeug.test import Client
client = Client(init_app(model_class=SamdinoModel))
print([client.get("/status", environ_base={"REMOTE_ADDR": peer}).status_code for peer in ("127.0.0.1", "192.0.2.1")])
"""
    assert run(backend, python, code) == "[200, 403]"


def test_without_the_worker_extra_a_worker_says_what_to_install(python):
    done = subprocess.run(
        [python, "-m", "backend", "worker", "--lane", "batch"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert "pip install '.[worker]'" in done.stderr
