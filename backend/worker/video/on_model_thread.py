"""Models for video work, which decodes frames on its job's thread and sends only the models' calls to theirs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import ParamSpec, TypeVar, cast

from backend.worker.runtime.job import Job
from backend.worker.runtime.model_thread import Work
from model_adapters.interfaces import Tracker

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def on_model_thread(function: Callable[Arguments, Value], job: Job) -> Callable[Arguments, Value]:
    """Unlike `Job.compute`, a call always runs to its end. Tracking keeps state, which the next job takes over."""
    model_thread, urgency = job.resources.model_thread, job.urgency

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        work = Work(lambda: function(*arguments, **options), lambda: urgency, can_restart=False)
        return model_thread.submit(work).result()

    return call


def tracker_on_model_thread(tracker: Tracker, job: Job) -> Tracker:
    methods = ("embed", "start", "step", "save", "restore")
    return cast(Tracker, SimpleNamespace(**{name: on_model_thread(getattr(tracker, name), job) for name in methods}))
