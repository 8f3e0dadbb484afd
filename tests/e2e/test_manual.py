"""Every `samdino` line in the manual's `sh` blocks, run as written. The doctor's device survey has its own test."""

import re
import shlex

from backend.label_studio.config.templates import label_config
from tests.support.pictures import PHOTOS, heic, photo, stored_with_orientation
from tests.support.processes import ROOT, samdino_here

TRAINING_SET = ROOT / "docs/training-set.md"


def test_the_manuals_commands_work(label_studio, connected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photo.jpg").write_bytes(cat := (PHOTOS / "cat.jpg").read_bytes())
    project = label_studio.project(label_config("boxes", ["cat"]))
    label_studio.call("POST", f"/api/tasks/{label_studio.upload(project, 'cat.jpg', cat)}/annotations", {"result": []})
    pages = [*sorted(set((ROOT / "docs").glob("*.md")) - {TRAINING_SET}), ROOT / "README.md"]
    text = "".join(path.read_text("utf-8") for path in pages)
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = dict.fromkeys(
        line
        for block in blocks
        for line in re.findall(r"^ *(?:\.venv/bin/)?samdino (.*)", block, re.MULTILINE)
        if line != "doctor"
    )

    assert len(lines) >= 12
    for line in lines:
        done = samdino_here(
            *shlex.split(line.replace("--project 1", f"--project {project}"), comments=True), **connected.variables
        )
        assert done.returncode == 0, f"{line}\n{done.output}{done.error}"
    assert {path.name for path in tmp_path.iterdir()} == {"photo.jpg", "out", "out.html", "set"}
    assert (tmp_path / "out/photo.overlay.png").exists()


def test_a_folder_of_photos_becomes_a_set_that_torchvision_loads(
    label_studio, real_backend, editor, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "photos").mkdir()
    (folder / "a phone's.heic").write_bytes(heic(photo("coffee")))
    (folder / "turned.jpg").write_bytes(stored_with_orientation(photo("coffee"), 6))
    before_labelling, _, after_labelling = TRAINING_SET.read_text("utf-8").partition("## 4. Correct and submit")
    project = None

    def run(text):
        nonlocal project
        for line in re.findall(r"^samdino (.*)", text, re.MULTILINE):
            done = real_backend.run_here(*shlex.split(line.replace("--project 1", f"--project {project}")))
            assert done.returncode == 0, f"{line}\n{done.output}{done.error}"
            project = project or int(re.search(r"Created project (\d+)", done.output)[1])

    run(before_labelling)
    editor.open(project)
    shown = []
    for task in label_studio.tasks(project):
        editor.wait_for_task(task["id"])
        shown.append(editor.shown_labels())
        editor.submit()
    run(after_labelling)
    exec(re.search(r"```python\n(.*?)```", after_labelling, re.DOTALL)[1], loaded := {})

    # Of two tasks in a row, at least one is in the train part.
    assert len(list(tmp_path.glob("kitchen/*/images/*"))) == len(list(tmp_path.glob("kitchen-yolo/labels/*/*"))) == 2
    names = [loaded["coco"].coco.cats[number]["name"] for number in loaded["target"]["labels"].tolist()]
    assert names in shown
    assert set(names) == {"cup", "saucer", "spoon"}
    assert loaded["image"].size == (600, 400)
    assert loaded["target"]["masks"][names.index("spoon"), 300, 363] == 1
