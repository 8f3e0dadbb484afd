"""Writing a project's annotations as a training set."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from backend.datasets.folder import SetFolder, set_folder
from backend.datasets.formats import Format
from backend.datasets.sets import Example, Writer
from backend.datasets.split import Split
from backend.errors import InputError, MediaUnavailableError
from backend.label_studio.api.stored_tasks import StoredTask
from backend.label_studio.config.parsing import Config, folded
from backend.label_studio.config.targets import Outputs
from backend.local_paths import IMAGE_SUFFIXES
from backend.media.download import Downloader
from backend.projects.transfer.tally import LeftOut
from backend.projects.transfer.task_images import ReadTask, TaskImage, TaskReader, labelled_images
from backend.threads import in_order, read_ahead

LEFT_OUT_FILE = "left-out.txt"

_DOWNLOADS_AT_ONCE = 8
_TASKS_READ_AHEAD = 100
_STEM_BYTES = 200  # A file name may have 255.


@dataclass
class Export:
    """One run. Its counts are complete once `run` has ended."""

    project_id: int
    config: Config
    downloader: Downloader
    format: Format
    split: Split
    with_images: bool = True
    skip_unreachable: bool = False

    labels: list[str] = field(init=False)
    """In the order of their class numbers: the config's, and then any others as they turn up."""
    objects: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By label and part."""
    images: Counter[str] = field(default_factory=Counter)
    negatives: Counter[str] = field(default_factory=Counter)
    predicted_tasks: int = 0
    unreachable_tasks: int = 0
    """Those that failed for want of a server. An outage could leave any share of the set out, so none is written."""
    is_written: bool = False
    left_out: LeftOut = field(default_factory=LeftOut)
    failures: LeftOut = field(default_factory=LeftOut)

    def __post_init__(self) -> None:
        if not (sources := labelled_images(self.config)):
            raise InputError(
                "The project has no boxes, polygons or masks on an <Image>, and only those can be exported. "
                "For video, use Label Studio's JSON export."
            )
        outputs = [name for source in sources for name in Outputs(self.config, source).label_names]
        ellipses = [label.value for one in self.config.controls if one.shape == "ellipse" for label in one.labels]
        self.labels = list(dict.fromkeys(outputs + ellipses))
        self.config_label_count = len(self.labels)
        self._class_numbers = {label: number for number, label in enumerate(self.labels)}
        self._stems: set[str] = set()

    def run(self, tasks: Iterable[StoredTask], out: Path) -> Iterator[None]:
        """Yields once for each task. The folder keeps its old set until the last one is done."""
        parts = list(self.split.shares)
        with set_folder(out, [*self.format.places(parts, with_images=self.with_images), LEFT_OUT_FILE]) as folder:
            if folder.has_images and not self.with_images:
                raise InputError(
                    f"{out} holds a set with images, which --no-images would remove. Choose another --out."
                )
            writer = self.format.writer(folder.staging, parts)
            reader = TaskReader(
                self.project_id, self.config, self.downloader, folder, self.with_images, writer.jpeg_only
            )
            with (folder.staging / LEFT_OUT_FILE).open("w", encoding="utf-8", errors="replace") as log:
                for task in in_order(reader.read, read_ahead(tasks, _TASKS_READ_AHEAD), _DOWNLOADS_AT_ONCE):
                    for image in task.images:
                        self._write(task, image, writer, folder)
                    self._count_and_log(task, log)
                    yield
            if not self.left_out.counts and not self.failures.counts:
                (folder.staging / LEFT_OUT_FILE).unlink()
            if self.images and (self.skip_unreachable or not self.unreachable_tasks):
                folder.publish(writer.finish(self.labels))
                self.is_written = True

    def _write(self, task: ReadTask, image: TaskImage, writer: Writer, folder: SetFolder) -> None:
        regions = [region for region in image.regions if writer.holds_crowds or not region.crowd]
        task.left_out += ["A crowd, which this format cannot hold"] * (len(image.regions) - len(regions))
        part = self.split.part_of(task.task_id)
        example = Example(
            self._file_name(image, task.task_id), image.size_wh, part, regions, task.task_id, task.is_predicted
        )
        writer.add(example, [self._class_number(region.label) for region in regions])
        if image.file:
            folder.place_image(image.file, writer.image_path(example))
        self.objects.update((region.label, part) for region in regions)
        self.images[part] += 1
        self.negatives[part] += not regions

    def _count_and_log(self, task: ReadTask, log: TextIO) -> None:
        self.predicted_tasks += task.is_predicted
        for reason in task.left_out:
            self.left_out.add(str(task.task_id), reason)
            log.write(f"Task {task.task_id}: {reason}\n")
        if task.failure:
            self.unreachable_tasks += isinstance(task.failure, MediaUnavailableError)
            self.failures.add(str(task.task_id), str(task.failure))
            log.write(f"Task {task.task_id} failed: {' '.join(str(task.failure).split())}\n")

    def _class_number(self, label: str) -> int:
        if label not in self._class_numbers:
            self._class_numbers[label] = len(self.labels)
            self.labels.append(label)
        return self._class_numbers[label]

    def _file_name(self, image: TaskImage, task_id: int) -> str:
        """The file's own name, made harmless. The task's id is added if the name is taken, in any case or ending."""
        own_stem, suffix = _safe_stem_and_suffix(image.name)
        stem, copies = own_stem or f"task-{task_id}", 0
        while folded(stem) in self._stems:
            copies += 1
            stem = f"{own_stem or 'task'}-{task_id}" + (f"-{copies}" if copies > 1 else "")
        self._stems.add(folded(stem))
        if image.file and not (image.file.suffix == ".jpg" and suffix == ".jpeg" and self.format != Format.VOC):
            suffix = image.file.suffix
        return stem + (suffix or ".jpg")


def _safe_stem_and_suffix(name: str) -> tuple[str, str]:
    """Without folders, and without the characters that file systems, XML or a list of names would take badly."""
    name = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    name = "".join(character if character.isprintable() and character not in '<>:"|?*' else "_" for character in name)
    suffix = Path(name).suffix if Path(name).suffix.lower() in IMAGE_SUFFIXES else ""
    stem = name.removesuffix(suffix).encode()[:_STEM_BYTES].decode(errors="ignore")
    return stem.lstrip(".- ").rstrip(". "), suffix
