"""The compose files, checked by Compose itself and then run as local processes, since CI has no Docker engine."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from backend.pool.client import Pool
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import pixels
from tests.support.editor import Editor
from tests.support.label_studio import Client, copy_database, empty_database, executable
from tests.support.pictures import disc, encoded
from tests.support.processes import OWLVIT, ROOT, Process, environment, free_port, need, wait_for
from tests.support.stand_ins import stand_in_variables

VARIANTS = ("gpu", "existing", "mac")


@pytest.fixture
def folder(tmp_path):
    """`docker/` from a checkout made with core.autocrlf=true."""
    shutil.copytree(ROOT / "docker", tmp_path / "source/docker", ignore=shutil.ignore_patterns(".env"))
    shutil.copy(ROOT / ".gitattributes", tmp_path / "source")
    for arguments in (["init", "-q"], ["add", "."], ["checkout-index", "--all", f"--prefix={tmp_path}/checkout/"]):
        subprocess.run(["git", "-c", "core.autocrlf=true", *arguments], cwd=tmp_path / "source", check=True)
    return tmp_path / "checkout/docker"


def compose(folder, *variants):
    program = need(shutil.which("docker-compose"), "docker-compose")
    files = [
        option for name in ("compose.yaml", *(f"compose.{one}.yaml" for one in variants)) for option in ("-f", name)
    ]
    return subprocess.run(
        [program, *files, "config", "--format", "json"],
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        check=False,
    )


def init_env(folder):
    subprocess.run(["sh", folder / "init-env.sh"], check=True)
    return dict(re.findall(r"^(\w+)=(.*)$", (folder / ".env").read_text(), re.MULTILINE))


def test_there_is_no_default_password_and_secrets_are_made_once(folder):
    assert "run sh init-env.sh first" in compose(folder).stderr
    first = init_env(folder)
    assert init_env(folder) == first
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    (folder / ".env").unlink()
    assert init_env(folder)["REDIS_PASSWORD"] not in first.values()


@pytest.mark.parametrize("variants", [(), *((name,) for name in VARIANTS), ("gpu", "existing")])
def test_every_variant_is_valid_and_safe(folder, variants):
    init_env(folder)
    if "existing" in variants:
        assert "LABEL_STUDIO_URL" in compose(folder, *variants).stderr
        (folder / ".env").write_text((folder / ".env").read_text().replace("#LABEL_STUDIO_URL", "LABEL_STUDIO_URL"))
    done = compose(folder, *variants)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]

    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert ("ports" in services["redis"]) == ("mac" in variants)
    assert ("interactive" in services) == ("mac" not in variants)
    assert ("label-studio" in services) == ("existing" not in variants)
    assert services["batch"]["environment"].get("SAMDINO_DEVICE") == ("cuda" if "gpu" in variants else None)
    for name, service in services.items():
        assert service["restart"]
        assert service["stop_grace_period"]
        assert "healthcheck" in service or name == "connect"
        assert "user" in service or service["build"]["target"] in ("front", "worker")


def test_the_services_run_as_local_processes_and_answer_a_click(folder, browser, tmp_path):
    secrets, ports = init_env(folder), {port: str(free_port()) for port in ("8080", "9090", "6379")}
    with (folder / ".env").open("a") as file:
        file.write(f"SAMDINO_DETECTOR={OWLVIT}\n")
    # Only addresses and the data folder change. The database is a copy without its rows, which saves half a minute.
    text = re.sub(
        r"(?<=[/@])(label-studio|redis|samdino\.internal)(?=:\d)|0\.0\.0\.0", "127.0.0.1", compose(folder).stdout
    )
    text = re.sub(r'(?<=[:"])(8080|9090|6379)(?=["/])', lambda match: ports[match[0]], text).replace(
        "/label-studio/data", str(tmp_path / "data")
    )
    services = json.loads(text)["services"]
    services["label-studio"]["command"] += ["--internal-host", "127.0.0.1"]
    services["redis"]["command"] += ["--bind", "127.0.0.1"]
    need(shutil.which("redis-server"), "redis-server")
    copy_database(empty_database(), tmp_path / "data", with_rows=False)

    def variables(name):
        path = f"{Path(sys.executable).parent}:{executable().parent}:{environment()['PATH']}"
        return {key: value for key, value in services[name]["environment"].items() if value is not None} | {
            "PATH": path,
            **stand_in_variables(tmp_path),
        }

    def is_healthy(name):
        return (
            subprocess.run(
                services[name]["healthcheck"]["test"][1:],
                env=environment(**variables(name)),
                capture_output=True,
                check=False,
            ).returncode
            == 0
        )

    with ExitStack() as stack:
        processes = {}

        def start(name):
            for other in services[name].get("depends_on", []):
                processes[other].wait_until(lambda other=other: is_healthy(other))
            processes[name] = stack.enter_context(Process(services[name]["command"], **variables(name)))
            return processes[name]

        for name in ("label-studio", "redis", "front"):
            assert not is_healthy(name)
            start(name)
        assert start("connect").popen.wait(60) == 0
        for name in ("interactive", "batch", "video"):
            assert not is_healthy(name)
            start(name)
        start("video")  # As --scale video=2 would.
        for name in ("interactive", "batch", "video"):
            wait_for(lambda name=name: is_healthy(name), 300, every_s=0.2)
        assert len({worker.slot for worker in Pool(variables("front")["REDIS_URL"]).workers()}) == 4

        client, (image, truth) = Client(f"http://127.0.0.1:{ports['8080']}", secrets["LABEL_STUDIO_API_KEY"]), disc()
        (project,) = (one["id"] for one in client.call("GET", "/api/projects")["results"])
        editor = Editor(browser, client.url, secrets["LABEL_STUDIO_USERNAME"], secrets["LABEL_STUDIO_PASSWORD"])
        editor.open(project, client.upload(project, "disc.png", encoded(image)))
        editor.pick_tool("KeyPoint")
        assert mask_iou(pixels(editor.click(50, 50, "Control")), truth) > 0.95
        editor.context.close()

        processes["interactive"].stop()
        assert processes["interactive"].popen.returncode == 0
        assert not is_healthy("interactive")
