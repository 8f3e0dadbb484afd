"""Bringing images, and the labels that come with them, into a project."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from backend.datasets.sets import LabelledSet, SetImage
from backend.errors import InputError, MediaError
from backend.label_studio.api.client import Api, Json
from backend.label_studio.api.stored_tasks import StoredTask, tasks_among
from backend.label_studio.config.parsing import Config, Source
from backend.label_studio.config.targets import Outputs, Target
from backend.label_studio.editor.results import Canvas
from backend.label_studio.protocol import Result, as_prediction
from backend.local_paths import as_text, read_image_file
from backend.media.download import Downloader
from backend.media.image_files import ImageFile, for_browser
from backend.projects.transfer.known_images import KnownImages, digest_of, file_key
from backend.projects.transfer.tally import LeftOut
from backend.threads import read_ahead

PREDICTIONS_VERSION = "imported"

_BATCH_IMAGES, _BATCH_MB = 25, 32
_UPLOAD_STEM_CHARACTERS = 50  # Label Studio stores an upload's whole path in 100.


@dataclass(frozen=True)
class _Prepared:
    image: SetImage
    digest: str
    task_id: int | None
    """Its task, if the project has the file already."""
    file: ImageFile | None
    results: list[Result] | None
    labels: list[str]


@dataclass
class Import:
    """One run. Each task is made together with its labels, so an interrupted run leaves no task half done."""

    api: Api
    downloader: Downloader
    project_id: int
    config: Config
    labelled_set: LabelledSet
    as_predictions: bool = False

    new_tasks: int = 0
    labelled_tasks: int = 0
    """Those that the project had, and that got their labels now."""
    unchanged_tasks: int = 0
    negatives: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    left_out: LeftOut = field(default_factory=LeftOut)
    failures: LeftOut = field(default_factory=LeftOut)

    def __post_init__(self) -> None:
        self._source = only_image(self.config)
        self._targets = _targets_for(self.labelled_set.used_labels, Outputs(self.config, self._source))
        self._known = KnownImages(self.api, self.downloader, self.project_id, self._source)
        self._seen: set[tuple[str, str]] = set()

    def run(self) -> Iterator[None]:
        """Yields once for each image."""
        for size, batch in read_ahead(self._batches(), 1):
            self._add_tasks([one for one in batch if one.task_id is None])
            self._label_known_tasks({one.task_id: one for one in batch if one.task_id is not None})
            yield from [None] * size
        for place, reason in self.labelled_set.left_out:
            self.left_out.add(place, reason)

    def _batches(self) -> Iterator[tuple[int, list[_Prepared]]]:
        """Each with the number of images that it stands for, the failed ones too."""
        size, batch = 0, []
        for image in self.labelled_set.images:
            size += 1
            try:
                if prepared := self._prepare(image):
                    batch.append(prepared)
            except (InputError, MediaError) as error:
                self.failures.add(image.name, str(error))
            if size == _BATCH_IMAGES or sum(len(one.file.data) for one in batch if one.file) > _BATCH_MB << 20:
                yield size, batch
                size, batch = 0, []
        yield size, batch

    def _prepare(self, image: SetImage) -> _Prepared | None:
        data = read_image_file(image.path)
        digest = digest_of(data)
        key = file_key(image.path.name, digest)
        if key in self._seen:
            self.left_out.add(image.name, "A second copy of an image, with the same name and content")
            return None
        task_id = self._known.find(image.path.name, digest)
        file, results, labels = None, None, list[str]()
        if task_id is None or image.regions:
            file = for_browser(data, image.path.name)
            if image.regions:
                results, labels = self._results(image, file)
        self._seen.add(key)
        return _Prepared(image, digest, task_id, file, results, labels)

    def _results(self, image: SetImage, file: ImageFile) -> tuple[list[Result], list[str]]:
        assert image.regions
        if image.size_wh not in (None, file.size_wh):
            raise _wrong_size(image, file)
        canvas, results, labels = Canvas(file.size_wh, 0 if self._source.is_list else None), [], []
        for region in image.regions():
            if region and (drawn := canvas.region_results(region, self._targets[region.label, region.is_upright_box])):
                results += drawn
                labels.append(region.label)
            else:
                self.left_out.add(image.name, "An object with no area inside its image")
        if not self.as_predictions:
            results = [{key: value for key, value in result.items() if key != "score"} for result in results]
        return results, labels

    def _add_tasks(self, batch: list[_Prepared]) -> None:
        if not batch:
            return
        tasks = []
        for one, url in zip(batch, self._upload(batch), strict=True):
            data = {self._source.value.removeprefix("$"): [url] if self._source.is_list else url}
            task: Json = {"data": data, "meta": {"file": as_text(one.image.path.name), "digest": one.digest}}
            if one.results is not None:
                task["predictions" if self.as_predictions else "annotations"] = [self._labelling(one.results)]
            tasks.append(task)
        self.api.call("POST", f"/api/projects/{self.project_id}/import", tasks)
        self.new_tasks += len(batch)
        for one in batch:
            self._count_objects(one)

    def _upload(self, batch: list[_Prepared]) -> list[str]:
        """Store the files without making tasks of them, and give their URLs."""
        files = {}
        for number, one in enumerate(batch):
            assert one.file
            stem = re.sub(r"[^\w-]", "_", one.image.path.stem)[:_UPLOAD_STEM_CHARACTERS]
            files[f"file{number}"] = (f"{stem}{one.file.suffix}", one.file.data)
        route = f"/api/projects/{self.project_id}"
        ids = self.api.call("POST", f"{route}/import", files=files, commit_to_project=False)["file_upload_ids"]
        paths = {one["id"]: one["file"] for one in self.api.call("GET", f"{route}/file-uploads", ids=json.dumps(ids))}
        return [f"{urlsplit(self.api.access.url).path}/data/{quote(paths[upload])}" for upload in ids]

    def _label_known_tasks(self, batch: dict[int, _Prepared]) -> None:
        labelled = sorted(task_id for task_id, one in batch.items() if one.results is not None)
        self.unchanged_tasks += len(batch) - len(labelled)
        for task in tasks_among(self.api, self.project_id, labelled, predictions=self.as_predictions):
            one = batch[task.id]
            store = self._store_prediction if self.as_predictions else self._store_annotation
            if store(task, one):
                self.labelled_tasks += 1
                self._count_objects(one)
            else:
                self.unchanged_tasks += 1

    def _count_objects(self, one: _Prepared) -> None:
        self.objects.update(one.labels)
        self.negatives += one.results == []

    def _store_annotation(self, task: StoredTask, one: _Prepared) -> bool:
        """An annotation that is there may be a person's work, so it is neither replaced nor outdated by a newer one."""
        if annotation := task.best_annotation():
            if _without_ids(annotation.results) != _without_ids(one.results):
                self.left_out.add(one.image.name, "The labels of an image whose task has another annotation")
            return False
        self.api.call("POST", f"/api/tasks/{task.id}/annotations/", self._labelling(one.results or []))
        return True

    def _store_prediction(self, task: StoredTask, one: _Prepared) -> bool:
        earlier = next((other for other in task.predictions if other.model_version == PREDICTIONS_VERSION), None)
        prediction = self._labelling(one.results or [])
        if earlier is None:
            self.api.call("POST", "/api/predictions/", {"task": task.id, **prediction})
        elif _without_ids(earlier.results) != _without_ids(one.results):
            self.api.call("PATCH", f"/api/predictions/{earlier.id}/", prediction)
        else:
            return False
        return True

    def _labelling(self, results: list[Result]) -> Json:
        if self.as_predictions:
            return msgspec.structs.asdict(as_prediction(results, PREDICTIONS_VERSION))
        return {"result": results, "ground_truth": False}  # An import would otherwise outrank every later annotation.


def only_image(config: Config) -> Source:
    source, *others = config.sources
    if others or source.tag != "image" or not re.fullmatch(r"\$[^$.\[]+", source.value):
        raise InputError(
            'Importing needs a project with a single <Image>, whose value is one key such as "$image". '
            "Make one with `samdino connect --create`."
        )
    return source


def _targets_for(labels: set[str], outputs: Outputs) -> dict[tuple[str, bool], Target]:
    """Where each label's outlines (False) and boxes (True) go. Raises if the project lacks any label."""
    if labels:
        outputs.require()
    targets: dict[tuple[str, bool], Target] = {}
    unknown = []
    for label in sorted(labels):
        try:
            targets |= {(label, is_box): outputs.for_label([label], boxes_first=is_box) for is_box in (False, True)}
        except InputError:
            unknown.append(label)
    if unknown or (labels and not outputs.label_names):
        listed = ", ".join(map(repr, unknown or sorted(labels)))
        raise InputError(
            f"The project lacks these labels, so nothing was imported: {listed}. "
            "Add them under Settings > Labeling Interface, or rename them in the set."
        )
    return targets


def _wrong_size(image: SetImage, file: ImageFile) -> InputError:
    assert image.size_wh
    sizes = "The set says that it is {}x{}, but it is {}x{}".format(*image.size_wh, *file.size_wh)
    if image.size_wh == file.size_wh[::-1]:
        return InputError(
            f"{sizes} once turned upright. If it was labelled as it is stored, remove its EXIF orientation; "
            "if it was labelled upright, swap its width and height in the set."
        )
    return InputError(f"{sizes}, so its labels would not fit. Use the file that was labelled.")


def _without_ids(value: Any) -> Any:
    """Ids are random, so they differ between two imports of the same labels."""
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items() if key not in ("id", "prevPointId")}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_without_ids(item) for item in value]
    return value
