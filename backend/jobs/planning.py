"""From a task, its label config and its context to calls on the pool."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b

from backend import limits
from backend.errors import InputError
from backend.jobs.naming import last_label, naming_search, regions_under
from backend.jobs.requests import Click, Discover, Follow, Found, Preannotate, Search, Wanted, Warm
from backend.label_studio.config.parsing import Config, Source
from backend.label_studio.config.targets import Outputs
from backend.label_studio.config.task_data import fill
from backend.label_studio.editor.keyframes import frame_rate, read_tracks
from backend.label_studio.editor.prompts import Drawn, editor_size, is_drawn, read_prompts
from backend.label_studio.editor.typed_text import newest_text, read_text
from backend.label_studio.protocol import Draft, Entry, Task, parse
from backend.media.location import Media, locate
from backend.pool.client import Call
from backend.pool.messages import Lane, Urgency
from backend.regions import Region
from model_adapters.interfaces import Box

_WARM_PER_TASK = 2


@dataclass
class Planner:
    """Plans for one task."""

    config: Config
    task: Task
    project_id: int | None = None
    complaints: list[str] = field(default_factory=list)
    """About parts of a prompt that were left out."""
    detect: Callable[[Call], list[Region]] = lambda _: []
    """Gives what a naming search finds, or nothing if that would take too long."""

    def __post_init__(self) -> None:
        self.config = self.config.for_task(self.task.data)

    def interactive(self, entries: list[Entry]) -> Call | None:
        """The call that answers a context, or None if it asks for nothing."""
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
        return (
            self._click(source, [entry for entry in prompts if is_drawn(entry)])
            if is_drawn(last)
            else self._text(source, last)
        )

    def preannotation(self, urgency: Urgency, threshold_scale: float | None = None) -> Call | None:
        """The call that detects the config's labels on its images, or None if it has none to detect."""
        searches = []
        for source in self._sources("image"):
            outputs = Outputs(self.config, source)
            if queries := outputs.queries():
                searches.append(Search(self.images(source), tuple(queries), outputs.tile_px))
        return (
            Call("preannotate", Preannotate(tuple(searches), threshold_scale), Lane.BATCH, urgency)
            if searches
            else None
        )

    def discoveries(self) -> list[Call]:
        """The calls that detect and track the config's labels in its videos."""
        calls = []
        for source in self._sources("video"):
            outputs = Outputs(self.config, source)
            if queries := outputs.queries():
                media = self._locate(fill(source.value, self.task.data))
                spec = Discover(media, frame_rate(source, self.task.data), tuple(queries), outputs.tile_px)
                calls.append(Call("discover", spec, Lane.VIDEO, Urgency.BULK, media.key))
        return calls

    def warm_ups(self, urgency: Urgency) -> list[Call]:
        """The calls that embed the first images on which the annotator can click."""
        return [Call("warm", Warm(media), Lane.INTERACTIVE, urgency, media.key) for _, media in self._clickable()]

    def naming_searches(self, urgency: Urgency) -> list[Call]:
        """The calls that prepare the naming of clicks, on the first images whose clicks come without a label."""
        searches = []
        for source, media in self._clickable():
            tags = {control.tag for control in self.config.controls_on(source)}
            points_carry_labels = "labels" in tags or "keypointlabels" in tags
            if "keypoint" in tags and not points_carry_labels:
                searches.append(naming_search(media, Outputs(self.config, source), urgency))
        return [search for search in searches if search]

    def images(self, source: Source) -> tuple[tuple[Media, int | None], ...]:
        value = fill(source.value, self.task.data)
        if not source.is_list:
            return ((self._locate(value), None),)
        if not isinstance(value, list) or len(value) > limits.IMAGES_PER_TASK:
            raise InputError(
                f"The task's {source.value} must be a list of at most {limits.IMAGES_PER_TASK} images to "
                "pre-annotate it."
            )
        return tuple((self._locate(item), index) for index, item in enumerate(value))

    def _clickable(self) -> list[tuple[Source, Media]]:
        images = [
            (source, media)
            for source in self._sources("image")
            if Outputs(self.config, source).controls
            and any(control.shape in ("keypoint", "rectangle") for control in self.config.controls_on(source))
            for media, _ in self.images(source)
        ]
        return images[:_WARM_PER_TASK]

    def _click(self, source: Source, entries: list[Entry]) -> Call | None:
        if not (drawn := read_prompts(entries, self.config)):
            return None
        outputs, value, index = Outputs(self.config, source), fill(source.value, self.task.data), None
        if source.is_list:
            index = entries[-1].item_index or 0
            if not (isinstance(value, list) and 0 <= index < len(value)):
                raise InputError(f"The task's {source.value} has no image number {index + 1}. Reload the editor.")
            value = value[index]
        media = self._locate(value)
        objects = tuple(self._wanted(one, outputs, media) for one in drawn)
        key = _prompt_key(media, drawn[0].region_id)
        return Call(
            "click",
            Click(media, objects, editor_size(entries[-1]), index),
            Lane.INTERACTIVE,
            Urgency.NOW,
            media.key,
            key,
        )

    def _wanted(self, drawn: Drawn, outputs: Outputs, media: Media) -> Wanted:
        target = outputs.for_label(drawn.label_names, drawn.control)
        prompt_id = drawn.region_id if isinstance(drawn.prompt, Box) else ""
        if target.label is not None or not outputs.label_names:
            return Wanted(drawn.prompt, target, prompt_id=prompt_id)
        search = naming_search(media, outputs, Urgency.NOW)
        regions = regions_under(drawn.prompt, self.detect(search)) if search else []
        candidates = tuple(Found(one.box, outputs.for_label([one.label], drawn.control), one.score) for one in regions)
        fallback = outputs.for_label([last_label(self.task, outputs)], drawn.control)
        return Wanted(drawn.prompt, fallback, candidates, prompt_id)

    def _text(self, source: Source, entry: Entry) -> Call | None:
        outputs = Outputs(self.config, source)
        queries, complaints = read_text(entry, outputs)
        if complaints and not queries:
            raise InputError(" ".join(complaints[:3]))
        self.complaints += complaints[:3]
        if not queries:
            return None
        return Call(
            "preannotate",
            Preannotate((Search(self.images(source), tuple(queries), outputs.tile_px),)),
            Lane.BATCH,
            Urgency.NOW,
        )

    def _follow(self, source: Source, entries: list[Entry], *, may_mix_labels: bool) -> Call | None:
        if not (tracks := read_tracks(entries, source)):
            return None
        media = self._locate(fill(source.value, self.task.data))
        counts = (entry.value.get("framesCount") for entry in entries if entry.to_name == source.name)
        count = next((count for count in counts if isinstance(count, int) and count > 0), None)
        spec = Follow(media, frame_rate(source, self.task.data), tuple(tracks), count, may_mix_labels)
        return Call("follow", spec, Lane.VIDEO, Urgency.NOW, media.key, _prompt_key(media, tracks[0].id))

    def _latest_draft(self) -> list[Entry]:
        drafts = parse(bytes(self.task.drafts), list[Draft])
        if not drafts:
            raise InputError("There is no saved box to track yet. Draw one, wait five seconds, and add the text again.")
        return max(drafts, key=lambda draft: draft.updated_at).result

    def _sources(self, tag: str) -> list[Source]:
        return [source for source in self.config.sources if source.tag == tag]

    def _locate(self, value: object) -> Media:
        return locate(value, self.task.id, self.project_id)


def _prompt_key(media: Media, region_id: str) -> str:
    """A region's id is random and made in the browser, so it names one person's one object."""
    return blake2b(f"{media.key} {region_id}".encode(), digest_size=16).hexdigest() if region_id else ""
