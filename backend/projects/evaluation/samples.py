"""Labelled images, from a project's annotations or from a COCO file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from backend.datasets.sets import LabelledSet, SetImage
from backend.label_studio.api.client import Api, where
from backend.label_studio.api.stored_tasks import all_tasks
from backend.label_studio.config.parsing import Config
from backend.label_studio.editor.regions import read_regions
from backend.label_studio.protocol import Task
from backend.projects.local_files import task_for
from backend.regions import Region


@dataclass(frozen=True)
class Sample:
    """Both parts are read on demand, so that a large set does not fill memory."""

    name: str
    task: Callable[[], Task]
    truth: Callable[[], list[Region]]


def project_samples(api: Api, project_id: int, config: Config) -> tuple[int, Iterator[Sample]]:
    """Each annotated task, with its ground-truth annotation or else its latest."""
    annotated = where("total_annotations", "greater", 0)

    def samples() -> Iterator[Sample]:
        for task in all_tasks(api, project_id, annotated):
            if best := task.best_annotation():
                truth = partial(read_regions, best.results, config)
                yield Sample(f"task {task.id}", partial(Task, task.data, task.id), truth)

    return sum(1 for _ in api.tasks(project_id, annotated, include="id", size=1000)), samples()


def coco_samples(coco: LabelledSet) -> list[Sample]:
    def truth(image: SetImage) -> list[Region]:
        if not (image.regions and image.size_wh):
            return []
        return [replace(one.with_mask(image.size_wh), image=("image", 0)) for one in image.regions() if one]

    return [Sample(image.name, partial(task_for, image.path), partial(truth, image)) for image in coco.images]
