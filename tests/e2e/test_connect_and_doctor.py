"""`connect`, and each of the doctor's diagnoses, by breaking that very thing."""

import re

import pytest

from backend.label_studio.config.templates import label_config
from backend.pool.local import local_queue_url
from tests.support.bodies import config
from tests.support.label_studio import LEGACY_TOKEN
from tests.support.pictures import disc, encoded
from tests.support.processes import Backend, RedisServer, free_port, samdino, samdino_here
from tests.support.released import released_config

DISC = encoded(disc()[0])


@pytest.fixture
def project(label_studio, connected):
    project = label_studio.project(label_config("polygons", ["ball"]), connected, show_collab_predictions=False)
    label_studio.upload(project, "disc.png", DISC)
    return project


def diagnosis(connected, project, **variables):
    done = samdino_here("doctor", "--project", project, **(connected.variables | variables))
    assert done.returncode == 1, done.output
    return done.output.splitlines()[-1].removeprefix("BROKEN  ")


def test_connect_creates_a_project_and_can_be_run_twice(label_studio, connected):
    runs = [connected.run_here("connect", "--create", "Pets & <co>", "--labels", 'cat, "dog"') for _ in range(2)]
    (project,) = {int(re.search(r"/projects/(\d+)/", run.output)[1]) for run in runs}
    assert connected.run_here("connect", "--project", project).returncode == 0

    (backend,) = label_studio.call("GET", f"/api/ml?project={project}")
    (webhook,) = label_studio.call("GET", f"/api/webhooks?project={project}")
    settings = label_studio.call("GET", f"/api/projects/{project}")
    assert backend["is_interactive"]
    assert backend["state"] == "CO"
    assert webhook["url"] == f"{connected.url}/webhook"
    assert settings["model_version"] == backend["title"]
    assert settings["parsed_label_config"]["polygon"]["labels"] == ["cat", '"dog"']


def test_connect_hands_over_basic_auth(label_studio, connected, project):
    variables = connected.variables | {
        "REDIS_URL": local_queue_url(connected.port),
        "BASIC_AUTH_USER": "me",
        "BASIC_AUTH_PASS": "pässword",
    }
    del variables["SAMDINO_PORT"]
    with Backend(command="serve", **variables) as guarded:
        assert guarded.run_here("connect", "--project", project).returncode == 0
        assert guarded.run_here("doctor", "--project", project).returncode == 0
    assert len(label_studio.call("GET", f"/api/webhooks?project={project}")) == 1


def test_connect_says_when_label_studio_cannot_reach_the_backend(connected, project):
    assert (
        "cannot reach the backend" in connected.run_here("connect", "--project", project, "--port", free_port()).error
    )


def test_a_sound_project_passes_every_link(connected, project):
    done = connected.run_here("doctor", "--project", project)
    links = [
        "Queue",
        "Workers",
        "Devices",
        "Label Studio",
        "Token",
        "Local addresses",
        "Backend",
        "Config",
        "Export",
        "Image",
        "Click",
    ]
    assert done.returncode == 0
    assert re.findall(r"^ok +([\w ]+):", done.output, re.MULTILINE) == links


def test_connect_and_doctor_say_when_label_studios_export_would_lose_objects(label_studio, connected, command):
    project = label_studio.project(released_config("Polygon"), show_collab_predictions=False)
    label_studio.upload(project, "disc.png", DISC)
    for name in ("connect", "doctor"):
        done = command(name, "--project", project, "--port", connected.port)
        assert re.search(
            rf"(?im)^warning.*leaves out every region of 'polygon'.*`samdino export --project {project} ", done.output
        )


def test_the_pools_faults_are_named(connected, project):
    assert re.match("Queue: .*REDIS_URL", diagnosis(connected, project, REDIS_URL=f"redis://127.0.0.1:{free_port()}"))
    with RedisServer() as empty:
        assert re.match(
            "Workers: .*samdino worker --lane interactive", diagnosis(connected, project, REDIS_URL=empty.url)
        )


def test_label_studio_and_token_faults_are_named(connected, project, media):
    assert re.match(
        "Label Studio: .*does not answer",
        diagnosis(connected, project, LABEL_STUDIO_URL=f"http://127.0.0.1:{free_port()}"),
    )
    assert re.match(
        "Label Studio: .*not as Label Studio does", diagnosis(connected, project, LABEL_STUDIO_URL=media.url)
    )
    assert re.match("Token: .*Set LABEL_STUDIO_API_KEY", diagnosis(connected, project, LABEL_STUDIO_API_KEY=""))
    assert re.match(
        "Token: .*refused LABEL_STUDIO_API_KEY", diagnosis(connected, project, LABEL_STUDIO_API_KEY="wrong")
    )
    assert re.match("Token: .*no project 99999", diagnosis(connected, 99999))


@pytest.mark.parametrize("setting", ["ML_BLOCK_LOCAL_IP", "SSRF_PROTECTION_ENABLED"])
def test_each_local_address_setting_is_named_and_a_half_made_connection_is_mended(
    label_studio, another_label_studio, connected, setting
):
    project = label_studio.project(label_config("masks", ["ball"]))
    with another_label_studio(**{setting: "true"}) as strict:
        there = {"LABEL_STUDIO_URL": strict.url, "LABEL_STUDIO_API_KEY": LEGACY_TOKEN}
        assert re.findall(r"(\w+)=false", diagnosis(connected, project, **there)) == [setting]
        assert f"{setting}=false" in connected.run_here("connect", "--project", project, **there).error
    with another_label_studio() as mended:
        assert (
            connected.run_here("connect", "--project", project, **there | {"LABEL_STUDIO_URL": mended.url}).returncode
            == 0
        )
        assert [len(mended.call("GET", f"/api/{what}?project={project}")) for what in ("ml", "webhooks")] == [1, 1]
        assert mended.call("GET", f"/api/projects/{project}")["model_version"] == "samdino"


def test_the_backends_faults_are_named(label_studio, connected, project):
    (backend,), (webhook,) = (label_studio.call("GET", f"/api/{what}?project={project}") for what in ("ml", "webhooks"))
    label_studio.call("DELETE", f"/api/webhooks/{webhook['id']}/")
    assert re.match("Backend: .*webhook is missing", diagnosis(connected, project))
    label_studio.call(
        "PATCH", f"/api/ml/{backend['id']}", {"project": project, "url": backend["url"], "is_interactive": False}
    )
    assert re.match("Backend: .*not interactive", diagnosis(connected, project))
    label_studio.call("DELETE", f"/api/ml/{backend['id']}")
    assert re.match("Backend: .*no backend.*samdino connect", diagnosis(connected, project))
    with Backend(command="serve", REDIS_URL=local_queue_url(connected.port)) as gone:
        label_studio.call("POST", "/api/ml", {"project": project, "url": gone.url, "is_interactive": True})
    assert re.match("Backend: Label Studio cannot use the backend", diagnosis(connected, project))


def test_config_and_image_faults_are_named(label_studio, connected):
    project = label_studio.project(config().replace('"thing"', '"other"', 1), connected)
    assert re.match("Config: .*'thing' is missing", diagnosis(connected, project))
    label_studio.call("PATCH", f"/api/projects/{project}", {"label_config": config()})
    assert re.match("Image: .*no tasks", diagnosis(connected, project))
    label_studio.add_tasks(project, [{"image": "/data/local-files/?d=absent/a.jpg"}])
    assert re.match("Image: .*Local Files storage", diagnosis(connected, project))


def test_a_worker_without_the_token_is_found_by_the_click(label_studio, backend):
    project = label_studio.project(config(), backend, show_collab_predictions=False)
    label_studio.upload(project, "disc.png", DISC)
    assert re.match(
        "Click: .*LABEL_STUDIO_",
        diagnosis(backend, project, LABEL_STUDIO_URL=label_studio.url, LABEL_STUDIO_API_KEY=LEGACY_TOKEN),
    )


def test_without_a_project_the_doctor_tries_the_devices():
    done = samdino("doctor", "--port", free_port())
    assert re.search(
        r"^cpu/fp32 +1\.000 +[\d.]+ s, 1\.0x\ncpu/bf16 +(0\.9[5-9]\d|1\.000) ", done.stdout, re.MULTILINE
    ), done.stdout + done.stderr
    assert "Use: samdino up --device " in done.stdout
