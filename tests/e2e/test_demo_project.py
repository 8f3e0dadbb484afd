"""The project that the demo makes for a folder, over several runs."""

import shutil

import pytest

from backend.cli.demo import SAMPLES, prepare_project, sample_photos
from backend.datasets.sets import read_image_folder
from backend.label_studio.editor.regions import read_regions
from backend.settings import Settings
from backend.wiring import label_studio_api
from tests.support.pictures import PHOTOS
from tests.support.processes import on_a_thread
from tests.support.released import region, released_config


@pytest.fixture
def demo(label_studio, connected):
    def run(folder, labels=None, up=connected):
        settings = Settings(port=up.port, LABEL_STUDIO_URL=label_studio.url, LABEL_STUDIO_API_KEY=label_studio.token)
        photos = sample_photos() if folder == SAMPLES else read_image_folder(folder)
        return on_a_thread(prepare_project, settings, label_studio_api(settings), folder, photos, labels)

    return run


def folder_of(path, *names):
    path.mkdir(parents=True)
    for name in names:
        shutil.copy(PHOTOS / f"{name}.jpg", path)
    return path


def labels_of(label_studio, project, control="polygon"):
    return label_studio.call("GET", f"/api/projects/{project}")["parsed_label_config"][control]["labels"]


def test_it_opens_on_a_photo_with_good_regions_and_a_helmet_to_click(demo, editor, real_backend):
    editor.open(demo(SAMPLES, up=real_backend))
    assert editor.shown_labels() == ["person", "rocket"]
    editor.pick_tool("KeyPoint")
    assert [one.label for one in read_regions(editor.click(80, 88))] == ["helmet"]
    editor.screenshot("demo-samples")


def test_two_folders_of_one_name_get_a_project_each(label_studio, demo, tmp_path):
    folders = [folder_of(tmp_path / name / "holiday", name) for name in ("cat", "coffee")]
    projects = [demo(folder) for folder in folders * 2]
    assert projects[:2] == projects[2:]
    files = [[task["meta"]["file"] for task in label_studio.tasks(project)] for project in projects[:2]]
    assert files == [["cat.jpg"], ["coffee.jpg"]]


def test_changed_labels_take_effect_and_those_in_use_stay(label_studio, demo, tmp_path, capsys):
    folder = folder_of(tmp_path / "pets", "cat", "coffee")
    project = demo(folder, ["cat", "dog", "fish"])
    first, second = (task["id"] for task in label_studio.tasks(project))
    outline = {"points": [[1, 1], [9, 1], [9, 9]]}
    label_studio.annotate(first, region("a", outline, ("polygon", "polygonlabels", "cat")))
    stale = {
        "task": second,
        "model_version": "samdino:x",
        "result": region("a", outline, ("polygon", "polygonlabels", "dog")),
    }
    label_studio.call("POST", "/api/predictions", stale)

    assert demo(folder, ["cup", "fish"]) == demo(folder) == project

    assert labels_of(label_studio, project) == ["cat", "fish", "cup"]
    assert [len(task["predictions"]) for task in label_studio.tasks(project)] == [0, 0]
    assert "because annotations use them: cat." in capsys.readouterr().out


def test_the_project_of_a_released_demo_is_carried_on(label_studio, demo, tmp_path):
    folder = folder_of(tmp_path / "older", "cat", "coffee")
    project = label_studio.project(released_config("Brush"), title="Demo: older")
    task = label_studio.upload(project, "cat.jpg", (folder / "cat.jpg").read_bytes())
    label_studio.call("PATCH", f"/api/tasks/{task}/", {"meta": {"file": "cat.jpg"}})

    assert demo(folder, ["cup"]) == project
    assert len(label_studio.tasks(project)) == 2
    assert labels_of(label_studio, project, "label") == ["cup"]
