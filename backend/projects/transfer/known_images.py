"""Recognising the image files that a project already has, so that importing them again adds no task."""

import re
from collections import defaultdict
from contextlib import suppress
from hashlib import blake2b
from pathlib import PurePosixPath

import msgspec

from backend.errors import InputError, MediaError
from backend.label_studio.api.client import Api
from backend.label_studio.api.stored_tasks import StoredTask
from backend.label_studio.config.parsing import Source, folded
from backend.label_studio.config.task_data import fill
from backend.media.download import Downloader
from backend.media.image_files import for_training
from backend.media.location import Media, file_name, locate


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def file_key(name: str, digest: str) -> tuple[str, str]:
    """What two files share if they count as the same."""
    return _stem_key(name), digest


class KnownImages:
    """A file is known if it has the name and content of a task's file, or of what an export makes of that."""

    def __init__(self, api: Api, downloader: Downloader, project_id: int, source: Source) -> None:
        self._downloader = downloader
        self._task_ids: dict[tuple[str, str], int] = {}
        self._not_compared: dict[str, list[tuple[int, Media]]] = defaultdict(list)
        """By name. A task's file is fetched only when a file of its name is not known in any other way."""
        for listed in api.tasks(project_id, include="id,data,meta", size=500):
            task = msgspec.convert(listed, StoredTask)
            if digest := task.meta_text("digest"):
                self._task_ids.setdefault(file_key(task.meta_text("file"), digest), task.id)
            with suppress(InputError, MediaError):  # A task without an image cannot be this file's.
                value = fill(source.value, task.data)
                if stem := _stem_key(task.meta_text("file") or file_name(value)):
                    candidate = task.id, locate(value, task.id, project_id)
                    self._not_compared[stem].append(candidate)
                    self._not_compared[f"{stem}{task.id}"].append(candidate)  # An export's name for it, if taken.

    def find(self, name: str, digest: str) -> int | None:
        """The id of the file's task. Raises if a task of that name cannot be compared, since it may be this file's."""
        key = file_key(name, digest)
        while key not in self._task_ids and (candidates := self._not_compared.get(key[0])):
            task_id, media = candidates[0]
            for other_digest in self._digests_of(task_id, media):
                self._task_ids.setdefault((key[0], other_digest), task_id)
            del candidates[0]
        return self._task_ids.get(key)

    def _digests_of(self, task_id: int, media: Media) -> list[str]:
        try:
            data = self._downloader.image_file(media)
        except MediaError as error:
            raise MediaError(f"Task {task_id} has a file of this name, which cannot be compared. {error}") from None
        digests = [digest_of(data)]
        with suppress(MediaError):  # No export holds a file that cannot be read.
            digests.append(digest_of(for_training(data, "").data))
        return digests


def _stem_key(name: str) -> str:
    """Only letters and digits, since Label Studio drops or replaces the rest in an upload's name."""
    return re.sub(r"[\W_]", "", folded(PurePosixPath(name).stem))
