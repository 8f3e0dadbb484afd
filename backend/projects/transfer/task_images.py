"""One task as the images of a training set: its chosen labels, and the files that they were drawn on."""

from dataclasses import dataclass, field
from hashlib import blake2b

import msgspec

from backend.datasets.folder import KeptImage, SetFolder
from backend.errors import InputError, MediaError, SamdinoError
from backend.label_studio.api.stored_tasks import Labelling, StoredTask
from backend.label_studio.config.parsing import Config, Source
from backend.label_studio.config.task_data import fill
from backend.label_studio.editor.regions import StoredRegion, read_objects, stored_regions
from backend.media.download import Downloader
from backend.media.image_files import for_training
from backend.media.location import Media, described, file_name, locate
from backend.regions import Region, Size

_SAME_SHAPE = 0.01  # How far the ratio of width to height may differ, for a file that was only scaled.


@dataclass(frozen=True)
class TaskImage:
    name: str
    """The file's own name, which comes from the task's data and may hold anything."""
    size_wh: Size
    regions: list[Region]
    file: KeptImage | None
    has_only_leftovers: bool
    """Somebody marked something on it, yet no object came of that."""


@dataclass
class ReadTask:
    """What a task adds to the set."""

    task_id: int
    images: list[TaskImage] = field(default_factory=list)
    is_predicted: bool = False
    left_out: list[str] = field(default_factory=list)
    failure: SamdinoError | None = None


@dataclass(frozen=True)
class TaskReader:
    """Safe to share between threads."""

    project_id: int
    config: Config
    downloader: Downloader
    folder: SetFolder
    with_images: bool
    jpeg_only: bool

    def read(self, task: StoredTask) -> ReadTask:
        """A task with an image or a region that cannot be read is left out whole: a part of it would teach wrongly."""
        annotation = task.best_annotation()
        if annotation is None and task.annotations:
            return ReadTask(task.id, left_out=["A skipped task"])
        if (labelling := annotation or task.latest_prediction()) is None:
            return ReadTask(task.id, left_out=["A task without an annotation"])
        found = ReadTask(task.id, is_predicted=annotation is None)
        try:
            self._read_images(task, labelling, found)
        except (InputError, MediaError) as error:
            return ReadTask(task.id, failure=error)
        if any(image.has_only_leftovers for image in found.images):
            reason = "A task with only prompts or unlabelled regions on an image, which is not a true negative"
            return ReadTask(task.id, left_out=[reason])
        return found

    def _read_images(self, task: StoredTask, labelling: Labelling, found: ReadTask) -> None:
        config, by_image = self.config.for_task(task.data), dict[tuple[str, int], list[StoredRegion]]()
        for stored in stored_regions(labelling.results):
            by_image.setdefault(stored.image, []).append(stored)
        values = {
            (source.name, index): value
            for source in labelled_images(config)
            for index, value in enumerate(_values_of(source, task))
        }
        if unknown := by_image.keys() - values.keys():
            name, index = min(unknown)
            raise InputError(
                f"It has regions on image {index + 1} of {name[:60]!r}, which the config and the task do not have. "
                "Restore that <Image> tag, or annotate the task again."
            )
        for place, value in values.items():
            media, regions = locate(value, task.id, self.project_id), by_image.get(place, [])
            size_wh = next((one.size_wh for one in regions if one.size_wh), None)
            file = None
            if self.with_images or size_wh is None:
                # A file that can be replaced is fetched again once its labels have changed.
                version = "" if media.never_changes else labelling.updated_at
                key = blake2b(msgspec.json.encode([task.id, place, media.key, version, self.jpeg_only]), digest_size=16)
                file = self._file(key.hexdigest(), media, size_wh)
                size_wh = file.size_wh
            reading = read_objects(regions, config, size_wh)
            name = (len(values) == 1 and task.meta_text("file")) or file_name(value)
            has_only_leftovers = bool(regions) and not reading.regions
            found.images.append(
                TaskImage(name, size_wh, reading.regions, file if self.with_images else None, has_only_leftovers)
            )
            found.left_out += reading.left_out

    def _file(self, key: str, media: Media, labelled_wh: Size | None) -> KeptImage:
        kept = self.folder.kept_image(key)
        if kept is None:
            image = for_training(self.downloader.image_file(media), described(media.url), jpeg_only=self.jpeg_only)
            if labelled_wh and not _is_same_shape(image.size_wh, labelled_wh):
                raise MediaError(
                    "{} is {}x{}, but it was labelled at {}x{}. Put the labelled file back, or annotate the task "
                    "again.".format(described(media.url), *image.size_wh, *labelled_wh)
                )
            kept = self.folder.keep_image(key, image.data, image.suffix, image.size_wh)
        return kept


def labelled_images(config: Config) -> list[Source]:
    """The `<Image>` tags that can be drawn on. Any other is there only to be looked at."""
    return [
        source
        for source in config.sources
        if source.tag == "image"
        and any(control.shape not in ("", "keypoint", "textarea") for control in config.controls_on(source))
    ]


def _values_of(source: Source, task: StoredTask) -> list[object]:
    value = fill(source.value, task.data)
    return list(value) if source.is_list and isinstance(value, list) else [value]


def _is_same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _SAME_SHAPE
