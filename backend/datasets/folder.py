"""The folder that a set is written to. It holds the old set whole until the new one is ready to take its place."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import msgspec

from backend.errors import InputError
from backend.regions import Size

WORK_FOLDER = ".samdino"


class KeptImage(msgspec.Struct, frozen=True, array_like=True):
    """An image that need not be fetched again."""

    key: str
    suffix: str
    size_wh: Size
    byte_count: int


class _Record(msgspec.Struct):
    """The files of the set in this folder, which are the only ones that may be replaced or removed."""

    entry_files: list[str] = []
    """Those by which a reader opens the set. They are deleted first and written last."""
    label_files: list[str] = []
    images: dict[str, KeptImage] = {}


class SetFolder:
    """Labels are written to `staging` and images to `keep_image`. Nothing else changes before `publish`."""

    def __init__(self, root: Path) -> None:
        self.root, work = root, root / WORK_FOLDER
        self.staging, self._downloads, self._record_path = work / "labels", work / "images", work / "files.json"
        try:
            self._old = msgspec.json.decode(self._record_path.read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            self._old = _Record()  # Without a record, every file counts as somebody else's.
        self._old_paths = {image.key: path for path, image in self._old.images.items()}
        self._images: dict[str, KeptImage] = {}

    @property
    def has_images(self) -> bool:
        return bool(self._old.images)

    def check_free(self, places: Sequence[str]) -> None:
        """Refuse early if the set would be mixed with files that are not from an earlier export."""
        old_files = self._old_files()
        for name in places:
            is_ours = any(file == name or file.startswith(f"{name}/") for file in old_files)
            path = self.root / name
            is_empty_folder = path.is_dir() and not any(path.iterdir())
            if not is_ours and os.path.lexists(path) and not is_empty_folder:
                raise _in_the_way(path)

    def kept_image(self, key: str) -> KeptImage | None:
        """From the set that is here, or from a run that was interrupted. Safe to call from any thread."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            image = msgspec.json.decode((self._downloads / f"{key}.json").read_bytes(), type=KeptImage)
            if _size_of(self._downloads / key) == image.byte_count:
                return image
        if path := self._old_paths.get(key):
            image = self._old.images[path]
            # After an interrupted `publish`, it may be in either place.
            if image.byte_count in (_size_of(self._downloads / key), _size_of(self.root / path)):
                return image
        return None

    def keep_image(self, key: str, data: bytes, suffix: str, size_wh: Size) -> KeptImage:
        """Safe to call from any thread."""
        image = KeptImage(key, suffix, size_wh, len(data))
        (self._downloads / key).write_bytes(data)
        (self._downloads / f"{key}.json").write_bytes(msgspec.json.encode(image))
        return image

    def place_image(self, image: KeptImage, path: str) -> None:
        self._images[path] = image

    def publish(self, entry_files: Sequence[str]) -> None:
        """Replace the old set. Stopped at any point, it leaves no entry file beside a part of a set."""
        staged = (Path(parent, name) for parent, _, names in os.walk(self.staging) for name in names)
        label_files = [
            path for file in staged if (path := file.relative_to(self.staging).as_posix()) not in entry_files
        ]
        old_files = set(self._old_files())
        for path in (*entry_files, *label_files, *self._images):
            if path not in old_files and os.path.lexists(self.root / path):
                raise _in_the_way(self.root / path)

        self._remove_old_set()
        record = self._record_path.with_suffix(".new")
        record.write_bytes(msgspec.json.encode(_Record(list(entry_files), label_files, self._images)))
        record.replace(self._record_path)
        for path, image in self._images.items():
            self._move_in(self._downloads / image.key, path)
        for path in (*label_files, *entry_files):
            self._move_in(self.staging / path, path)
        shutil.rmtree(self._downloads)
        shutil.rmtree(self.staging)

    def _remove_old_set(self) -> None:
        for path in (*self._old.entry_files, *self._old.label_files):
            (self.root / path).unlink(missing_ok=True)
        for folder in {PurePosixPath(path).parent for path in self._old.label_files if path.startswith("labels/")}:
            # Ultralytics keeps parsed labels here, and would go on using them if the new files had the same sizes.
            (self.root / f"{folder}.cache").unlink(missing_ok=True)
        from_old_set = {
            one.key for one in self._images.values() if _size_of(self._downloads / one.key) != one.byte_count
        }
        for path, image in self._old.images.items():
            if image.key in from_old_set:
                (self.root / path).replace(self._downloads / image.key)
            else:
                (self.root / path).unlink(missing_ok=True)
        folders = {folder for path in self._old_files() for folder in PurePosixPath(path).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # It holds something of the user's.
                (self.root / folder).rmdir()

    def _move_in(self, file: Path, path: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.root / path)

    def _old_files(self) -> list[str]:
        paths = [*self._old.entry_files, *self._old.label_files, *self._old.images]
        if any(path.startswith("/") or ".." in path.split("/") for path in paths):
            raise InputError(f"{self._record_path} names files outside {self.root}. Export to another folder.")
        return paths

    def prepare(self) -> None:
        self._downloads.mkdir(exist_ok=True)
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir()


@contextmanager
def set_folder(root: Path, places: Sequence[str]) -> Iterator[SetFolder]:
    """Hold the folder for one export, which will write the files and folders in `places`."""
    SetFolder(root).check_free(places)
    (root / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with (root / WORK_FOLDER / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another export is writing to {root}. Wait for it, or choose another --out.") from None
        folder = SetFolder(root)
        folder.prepare()
        yield folder


def _size_of(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path} is there already, and no export of samdino's made it. Move it, or choose another --out.")
