"""The package as a newcomer gets it: a wheel, a git URL, and `make demo`."""

import json
import re
import subprocess
import sys
import sysconfig

import pytest

from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import pixels, point, request
from tests.support.editor import Editor
from tests.support.label_studio import copy_database, empty_database
from tests.support.pictures import PHOTOS, data_uri, disc
from tests.support.processes import OWLVIT, ROOT, SAM, Backend, Process, environment, free_port, is_running, wait_for
from tests.support.stand_ins import StandInBackend, stand_in_variables


def run(*command, cwd=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(), capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere") / "venv"
    assert run(sys.executable, "-m", "venv", folder)[0] == 0
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_serves_without_a_network(source, venv, tmp_path, media):
    from model_adapters.hub import locate

    for model in (SAM, OWLVIT):
        locate(model)
    package, (site,) = f"git+{ROOT.as_uri()}", venv.glob("lib/*/site-packages")
    if source == "wheel":
        assert run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)[0] == 0
        (package,) = tmp_path.glob("*.whl")
    (borrowed := site / "borrowed.pth").unlink(missing_ok=True)
    run(venv / "bin/pip", "uninstall", "--yes", "label-studio-samdino")

    status, output = run(
        venv / "bin/pip", "install", "--no-compile", "--constraint", ROOT / "docker/constraints.txt", package
    )

    assert status == 0, output
    assert not list(site.glob("torch*"))
    assert "pip install '.[worker]'" in run(venv / "bin/samdino", "up")[1]
    # The worker extra is gigabytes, so its libraries are borrowed from the tests' environment.
    borrowed.write_text(sysconfig.get_path("purelib"))
    assert run(venv / "bin/python", "-c", "import backend; print(backend.__file__)", cwd=tmp_path)[1].startswith(
        str(site)
    )
    if source == "git":  # The wheel shows that the real models need no network.
        with StandInBackend(program=[venv / "bin/samdino"], cwd=tmp_path) as up:
            assert up.results(request(data_uri(disc()[0]), [point(50, 50)]))
        return
    with Backend(program=[venv / "bin/samdino"], cwd=tmp_path, HF_ENDPOINT=media.url) as up:
        image, truth = disc()
        assert mask_iou(pixels(up.results(request(data_uri(image), [point(50, 50)]))), truth) > 0.95
        status, output = run(
            venv / "bin/samdino", "predict", site / "backend/cli/photos/cat.jpg", "--labels", "cat", "--port", up.port
        )
        assert status == 0, output
        assert bool(re.search(r"^cat +0\.\d\d", output, re.MULTILINE)), output
    assert media.requests == []


def test_the_demo_leads_straight_to_a_click(browser, tmp_path):
    (images := tmp_path / "my photos").mkdir()
    (images / "coffee é.JPG").write_bytes((PHOTOS / "coffee.jpg").read_bytes())
    copy_database(empty_database(), tmp_path / "data", with_rows=False)
    options = (
        f"--port {free_port()} --label-studio-port {free_port()} --data-dir {tmp_path / 'data'} --detector {OWLVIT}"
    )
    with Process(
        ["make", "demo", f"IMAGES={images}", "LABELS=spoon,tea cup", f"ARGS={options}"],
        cwd=ROOT,
        **stand_in_variables(tmp_path),
    ) as demo:
        demo.wait_for_log("click an object")
        url, project, email, password = re.search(
            r"Open (\S+)/projects/(\d+)/\S+\nLog in as (\S+) with the password (\S+)", demo.log
        ).groups()
        editor = Editor(browser, url, email, password, auto_annotation=False)
        editor.open(project)

        editor.page.get_by_text("Auto-Annotation", exact=True).click()
        editor.page.locator("button.lsf-tool_smart").first.click()
        editor.click(90, 20)
        editor.pick_label("tea cup")
        editor.press("accept-suggestions")

        editor.screenshot("demo")
        shown = editor.shown_labels()
        editor.submit()
        editor.context.close()
        assert shown[-1] == "tea cup"
        commands = re.search(r"second terminal:\n(.*?)\n\n", demo.log, re.DOTALL)[1]
        assert f"Wrote {len(shown)} objects on 1 images" in run("sh", "-ec", commands, cwd=tmp_path)[1]
        assert json.loads((tmp_path / "data/login.json").read_text())["token"] not in demo.log
        family = demo.family()
        family[1].kill()
        wait_for(lambda: not list(filter(is_running, family)), 30)
