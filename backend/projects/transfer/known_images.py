"""Recognising the image files that a project already has, so that importing them again adds no task."""

import re
from contextlib import suppress
from hashlib import blake2b

import msgspec

from backend.errors import InputError, MediaError
from backend.label_studio.api import Api
from backend.label_studio.config import Source, folded
from backend.label_studio.download import Downloader
from backend.label_studio.media import Media, file_name, locate
from backend.label_studio.stored_tasks import StoredTask
from backend.label_studio.task_data import fill


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


class KnownImages:
    """A file is known if a task has one of the same name and content."""

    def __init__(self, api: Api, downloader: Downloader, project_id: int, source: Source) -> None:
        self._downloader = downloader
        self._imported: dict[tuple[str, str], int] = {}
        self._others: dict[str, list[tuple[int, Media]]] = {}
        """Tasks that were added in another way, by name. Their files are fetched only to be compared."""
        for listed in api.tasks(project_id, include="id,data,meta", size=500):
            task = msgspec.convert(listed, StoredTask)
            if digest := task.noted("digest"):
                self._imported.setdefault((_name_key(task.noted("file")), digest), task.id)
                continue
            with suppress(InputError, MediaError):  # A task without an image cannot be this file's.
                value = fill(source.value, task.data)
                if name := file_name(value):
                    self._others.setdefault(_name_key(name), []).append((task.id, locate(value, task.id, project_id)))

    def find(self, name: str, digest: str) -> int | None:
        """The id of the file's task. Raises if a task of that name cannot be compared, since it may be this file's."""
        key = _name_key(name)
        while (key, digest) not in self._imported and self._others.get(key):
            task_id, media = self._others[key][0]
            try:
                self._imported.setdefault((key, digest_of(self._downloader.image_file(media))), task_id)
            except MediaError as error:
                raise MediaError(f"Task {task_id} has a file of this name, which cannot be compared. {error}") from None
            del self._others[key][0]
        return self._imported.get((key, digest))


def identity(name: str, digest: str) -> tuple[str, str]:
    return _name_key(name), digest


def _name_key(name: str) -> str:
    """Only letters and digits, since Label Studio drops or replaces the rest in an upload's name."""
    return re.sub(r"[\W_]", "", folded(name))
