"""From a task, its label config and its context to requests for the pool."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from backend import limits
from backend.errors import InputError
from backend.jobs.naming import last_label, naming_search, point_on_object
from backend.jobs.requests import (
    Click,
    Detect,
    Discover,
    Embed,
    FindCandidates,
    Follow,
    Found,
    ImageSearch,
    PromptedObject,
    Search,
)
from backend.label_studio.config.parsing import Config, Source
from backend.label_studio.config.targets import Outputs
from backend.label_studio.config.task_data import fill
from backend.label_studio.editor.keyframes import frame_rate, read_tracks
from backend.label_studio.editor.prompts import Drawn, editor_size, is_drawn, read_prompts
from backend.label_studio.editor.typed_text import newest_text, read_text
from backend.label_studio.protocol import Draft, Entry, Task, parse
from backend.media.location import Media, locate
from model_adapters.interfaces import Box
from model_adapters.names import ModelPair

_PREPARED_PER_TASK = 2


def search_on(config: Config, source: Source) -> Search | None:
    """What pre-annotation looks for on an image or a video. None if the config has nothing to detect there."""
    outputs = Outputs(config, source)
    queries = outputs.queries()
    return Search(tuple(queries), outputs.tile_px) if queries else None


def task_images(source: Source, task: Task, project_id: int | None) -> tuple[tuple[Media, int | None], ...]:
    """Each with its place in a `valueList`."""
    value = fill(source.value, task.data)
    if not source.is_list:
        return ((locate(value, task.id, project_id), None),)
    if not isinstance(value, list) or len(value) > limits.IMAGES_PER_TASK:
        raise InputError(
            f"The task's {source.value} must be a list of at most {limits.IMAGES_PER_TASK} images to pre-annotate it."
        )
    return tuple((locate(item, task.id, project_id), index) for index, item in enumerate(value))


@dataclass
class Planner:
    """Plans for one task."""

    config: Config
    task: Task
    project_id: int | None
    models: Callable[[], ModelPair]
    """A function, because finding out may cost a round trip that most clicks can do without."""
    find_candidates: Callable[[FindCandidates], list[Found]] = lambda _: []
    """Runs the request. It gives nothing if the batch lane is slow or absent."""
    complaints: list[str] = field(default_factory=list)
    """About parts of a prompt that were left out."""

    def __post_init__(self) -> None:
        self.config = self.config.for_task(self.task.data)

    def interactive(self, entries: list[Entry]) -> Click | Detect | Follow | None:
        """The request that answers a context, or None if it asks for nothing."""
        prompts = [entry for entry in entries if is_drawn(entry) or entry.type in ("textarea", "videorectangle")]
        if not prompts:
            return None
        last = prompts[-1]
        if (source := self.config.source(last.to_name)) is None:
            raise InputError(
                f"The prompt is for {last.to_name[:60]!r}, which is not an Image or Video in the config. "
                "Reload the editor."
            )
        if source.tag == "video":
            if any(entry.type == "videorectangle" for entry in entries):
                return self._follow(source, entries, may_mix_labels=True)
            return self._follow(source, self._latest_draft(), may_mix_labels=newest_text(last).casefold() == "all")
        if is_drawn(last):
            return self._click(source, [entry for entry in prompts if is_drawn(entry)])
        return self._text(source, last)

    def preannotation(self, threshold_scale: float | None = None) -> Detect | None:
        """The request that detects the config's labels on its images, or None if it has none to detect."""
        searches = []
        for source in self._sources("image"):
            if search := search_on(self.config, source):
                search = msgspec.structs.replace(search, threshold_scale=threshold_scale)
                searches.append(ImageSearch(self._images(source), search))
        return Detect(self.models(), tuple(searches)) if searches else None

    def discoveries(self) -> list[Discover]:
        """The requests that detect and track the config's labels in its videos."""
        requests = []
        for source in self._sources("video"):
            if search := search_on(self.config, source):
                media = self._locate(fill(source.value, self.task.data))
                requests.append(Discover(self.models().detector, media, frame_rate(source, self.task.data), search))
        return requests

    def click_preparations(self) -> list[Embed | FindCandidates]:
        """The requests that make the first click fast: an embedding, and a search if clicks come without a label."""
        requests: list[Embed | FindCandidates] = []
        for source, media in self._clickable():
            requests.append(Embed(media))
            tags = {control.tag for control in self.config.controls_on(source)}
            clicks_lack_labels = "keypoint" in tags and not tags & {"labels", "keypointlabels"}
            if clicks_lack_labels and (search := naming_search(Outputs(self.config, source))):
                requests.append(FindCandidates(self.models(), media, search))
        return requests

    def _images(self, source: Source) -> tuple[tuple[Media, int | None], ...]:
        return task_images(source, self.task, self.project_id)

    def _clickable(self) -> list[tuple[Source, Media]]:
        images = [
            (source, media)
            for source in self._sources("image")
            if Outputs(self.config, source).controls
            and any(control.shape in ("keypoint", "rectangle") for control in self.config.controls_on(source))
            for media, _ in self._images(source)
        ]
        return images[:_PREPARED_PER_TASK]

    def _click(self, source: Source, entries: list[Entry]) -> Click | None:
        if not (drawn := read_prompts(entries, self.config)):
            return None
        outputs, value, index = Outputs(self.config, source), fill(source.value, self.task.data), None
        if source.is_list:
            index = entries[-1].item_index or 0
            if not (isinstance(value, list) and 0 <= index < len(value)):
                raise InputError(f"The task's {source.value} has no image number {index + 1}. Reload the editor.")
            value = value[index]
        media = self._locate(value)
        objects = tuple(self._prompted_object(one, outputs, media) for one in drawn)
        return Click(media, objects, drawn[0].region_id, editor_size(entries[-1]), index)

    def _prompted_object(self, drawn: Drawn, outputs: Outputs, media: Media) -> PromptedObject:
        target = outputs.for_label(drawn.label_names, drawn.control)
        prompt_id = drawn.region_id if isinstance(drawn.prompt, Box) else ""
        if target.label is not None or not outputs.label_names:
            return PromptedObject(drawn.prompt, target, prompt_id=prompt_id)
        candidates = []
        if search := naming_search(outputs):
            request = FindCandidates(self.models(), media, search, point_on_object(drawn.prompt))
            for found in self.find_candidates(request):
                candidates.append(
                    Found(found.box, outputs.for_label([found.target.label or ""], drawn.control), found.score)
                )
        fallback = outputs.for_label([last_label(self.task, outputs)], drawn.control)
        return PromptedObject(drawn.prompt, fallback, tuple(candidates), prompt_id)

    def _text(self, source: Source, entry: Entry) -> Detect | None:
        outputs = Outputs(self.config, source)
        queries, complaints = read_text(entry, outputs)
        if complaints and not queries:
            raise InputError(" ".join(complaints[:3]))
        self.complaints += complaints[:3]
        if not queries:
            return None
        return Detect(self.models(), (ImageSearch(self._images(source), Search(tuple(queries), outputs.tile_px)),))

    def _follow(self, source: Source, entries: list[Entry], *, may_mix_labels: bool) -> Follow | None:
        if not (tracks := read_tracks(entries, source)):
            return None
        media = self._locate(fill(source.value, self.task.data))
        counts = (entry.value.get("framesCount") for entry in entries if entry.to_name == source.name)
        count = next((count for count in counts if isinstance(count, int) and count > 0), None)
        return Follow(media, frame_rate(source, self.task.data), tuple(tracks), count, may_mix_labels)

    def _latest_draft(self) -> list[Entry]:
        drafts = parse(bytes(self.task.drafts), list[Draft])
        if not drafts:
            raise InputError("There is no saved box to track yet. Draw one, wait five seconds, and add the text again.")
        return max(drafts, key=lambda draft: draft.updated_at).result

    def _sources(self, tag: str) -> list[Source]:
        return [source for source in self.config.sources if source.tag == tag]

    def _locate(self, value: object) -> Media:
        return locate(value, self.task.id, self.project_id)
