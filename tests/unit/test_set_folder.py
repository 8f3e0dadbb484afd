"""The folder of an export: never half written, and never at the cost of other files."""

from itertools import count
from pathlib import Path

import pytest

from backend.datasets.folder import WORK_FOLDER, set_folder
from backend.errors import InputError


def export(root, images):
    """`images` are contents by path. Gives those that had to be fetched."""
    fetched = []
    with set_folder(root, ["index", "images"]) as folder:
        for path, content in images.items():
            if (kept := folder.kept_image(content)) is None:
                fetched.append(content)
                kept = folder.keep_image(content, content.encode(), ".jpg", (1, 1))
            folder.place_image(kept, path)
        (folder.staging / "index").write_text(" ".join(images))
        folder.publish(["index"])
    return fetched


def contents(root):
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {str(path): (root / path).read_text() for path in files if path.parts[0] != WORK_FOLDER}


def whole(images):
    return images | {"index": " ".join(images)}


OLD = {"images/a": "one", "images/b": "two", "images/gone/c": "three"}
NEW = {"images/b": "one", "images/val/a": "two", "images/d": "four"}


def test_a_second_export_moves_what_it_has_and_leaves_the_users_files(tmp_path):
    export(tmp_path, OLD)
    (tmp_path / "images/mine").write_text("notes")

    assert export(tmp_path, NEW) == ["four"]
    assert contents(tmp_path) == whole(NEW) | {"images/mine": "notes"}


def test_stopped_at_any_step_it_shows_a_whole_set_or_none_and_the_next_run_fetches_nothing(tmp_path, monkeypatch):
    def failing_at(step, steps, method):
        def call(*arguments, **options):
            if next(steps) == step:
                raise KeyboardInterrupt
            return method(*arguments, **options)

        return call

    for step in count():
        export(root := tmp_path / str(step), OLD)
        with monkeypatch.context() as patch:
            steps = count()
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, failing_at(step, steps, getattr(Path, name)))
            try:
                export(root, NEW)
                break
            except KeyboardInterrupt:
                pass
        assert "index" not in contents(root) or contents(root) == whole(OLD)
        assert export(root, NEW) == []
        assert contents(root) == whole(NEW)
    assert step > 6


@pytest.mark.parametrize("earlier", [None, OLD], ids=["new folder", "earlier export"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, earlier):
    if earlier:
        export(tmp_path, earlier)
    (tmp_path / "images").mkdir(exist_ok=True)
    (tmp_path / "images/d").write_text("mine")
    before = contents(tmp_path)

    with pytest.raises(InputError, match="is there already"):
        export(tmp_path, NEW)
    assert contents(tmp_path) == before


def test_an_image_that_was_damaged_is_fetched_again(tmp_path):
    export(tmp_path, OLD)
    (tmp_path / "images/a").write_text("o")
    assert export(tmp_path, OLD) == ["one"]
    assert contents(tmp_path) == whole(OLD)


def test_a_deleted_image_may_come_back_with_other_content(tmp_path):
    export(tmp_path, OLD)
    (tmp_path / "images/a").unlink()
    with set_folder(tmp_path, []) as folder:
        folder.place_image(folder.keep_image("one", b"a longer one", ".jpg", (1, 1)), "images/a")
        folder.publish([])
    assert contents(tmp_path) == {"images/a": "a longer one"}


def test_two_exports_cannot_share_a_folder(tmp_path):
    with set_folder(tmp_path, []), pytest.raises(InputError, match="Another export"):
        export(tmp_path, NEW)
