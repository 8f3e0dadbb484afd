"""Every `samdino` line in the manual's `sh` blocks, run as written. The doctor's device survey has its own test."""

import re
import shlex

from backend.label_studio.templates import label_config
from tests.support.pictures import PHOTOS
from tests.support.processes import ROOT


def test_the_manuals_commands_work(label_studio, connected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photo.jpg").write_bytes(cat := (PHOTOS / "cat.jpg").read_bytes())
    project = label_studio.project(label_config("boxes", ["cat"]))
    label_studio.call("POST", f"/api/tasks/{label_studio.upload(project, 'cat.jpg', cat)}/annotations", {"result": []})
    text = "".join(path.read_text("utf-8") for path in [*sorted((ROOT / "docs").glob("*.md")), ROOT / "README.md"])
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = dict.fromkeys(
        line
        for block in blocks
        for line in re.findall(r"^ *(?:\.venv/bin/)?samdino (.*)", block, re.MULTILINE)
        if line != "doctor"
    )

    assert len(lines) >= 12
    for line in lines:
        done = connected.run(*shlex.split(line.replace("--project 1", f"--project {project}"), comments=True))
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    assert {path.name for path in tmp_path.rglob("*.*")} == {"photo.jpg", "photo.overlay.png", "out.html"}
