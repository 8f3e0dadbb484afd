"""The identity of a project's predictions: everything that decides them, and the model version that stands for it."""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

import msgspec

from backend.errors import ChangedError
from backend.jobs.planning import Planner, search_on
from backend.label_studio.api.client import Api
from backend.label_studio.config.parsing import Config, Control, parse_config
from backend.label_studio.protocol import Task
from backend.pool.client import Pool
from backend.pool.presence import pool_models
from model_adapters.names import ModelPair

VERSION_PREFIX = "samdino:"


def is_ours(version: str | None) -> bool:
    """True for every release, whatever its versions look like after the prefix."""
    return (version or "").startswith(VERSION_PREFIX)


def models_version(models: ModelPair) -> str:
    """For where there is no project, or no usable config."""
    return f"{VERSION_PREFIX}{models}"


@dataclass(frozen=True)
class Identity:
    """A prediction of ours is current if it has this version, and stale if it has any other."""

    models: ModelPair
    config: Config
    version: str
    has_searches: bool
    """Whether the config gives the detector anything to look for."""

    def planner(self, task: Task, project_id: int | None) -> Planner:
        return Planner(self.config, task, project_id, lambda: self.models)

    def check_current(self, api: Api, pool: Pool, project_id: int) -> None:
        """For work that takes a while: it must not replace newer predictions with those that it was planned for."""
        if pool_models(pool.workers()) != self.models:
            raise ChangedError(f"The workers no longer use {self.models}. Start the run again.")
        if identity_of(api.project(project_id)["label_config"], self.models).version != self.version:
            raise ChangedError("The project's labels or their settings changed during the run. Start it again.")


@lru_cache(maxsize=32)
def identity_of(label_config: str, models: ModelPair) -> Identity:
    """The digest is of what the jobs will carry, so it covers whatever reaches a model, and no colour or layout."""
    config, deciding = parse_config(label_config), []
    for source in config.sources:
        if search := search_on(config, source):
            queries = tuple(sorted(search.queries, key=lambda query: query.phrase))
            deciding.append(msgspec.json.encode((source, msgspec.structs.replace(search, queries=queries))))
        # These controls get their labels from each task, so the search above does not show their settings.
        deciding += [_settings_of(control) for control in config.controls_on(source) if _takes_labels(control, config)]
    digest = blake2b(msgspec.json.encode((models.key, sorted(deciding))), digest_size=5).hexdigest()
    return Identity(models, config, f"{models_version(models)}:{digest}", bool(deciding))


def _takes_labels(control: Control, config: Config) -> bool:
    """Whether its labels come from the task's data, through itself or through a shared `<Labels>`."""
    if control.has_own_labels:
        return bool(control.labels_from_data)
    return any(other.tag == "labels" and other.labels_from_data for other in config.controls)


def _settings_of(control: Control) -> bytes:
    return msgspec.json.encode({**vars(control), "labels": None})
