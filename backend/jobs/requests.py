"""The request and the reply of each kind of job."""

from types import NoneType

import msgspec

from backend.label_studio.config.targets import Query, Target
from backend.label_studio.editor.keyframes import Track
from backend.label_studio.protocol import Result
from backend.media.location import Media
from backend.pool.messages import Lane, Request
from model_adapters.interfaces import Box, Point, Prompt
from model_adapters.names import ModelName, ModelPair


class Search(msgspec.Struct, frozen=True):
    """What to look for in an image."""

    queries: tuple[Query, ...]
    tile_px: int | None = None
    threshold_scale: float | None = None
    """If it is set, no threshold is higher than this share of the detector's default."""


class Found(msgspec.Struct, frozen=True):
    """A box from the detector, and the kind of result that it would become."""

    box: Box
    target: Target
    score: float


class Regions(msgspec.Struct):
    """The reply of most jobs: regions in the form that the editor draws."""

    results: list[Result]


class PromptedObject(msgspec.Struct, frozen=True):
    prompt: Prompt
    target: Target
    candidates: tuple[Found, ...] = ()
    """For a prompt without a label: the one that fits the mask best names it. If none fits, `target` does."""
    prompt_id: str = ""
    """The editor's id of a prompt box."""


class Click(Request[Regions], frozen=True):
    """Outline the objects that an annotator has clicked or boxed."""

    lane, reply_type = Lane.INTERACTIVE, Regions

    media: Media
    objects: tuple[PromptedObject, ...]
    region_id: str = ""
    """The editor's id of the first point or box. It is random, so it stands for one person's one object."""
    editor_size_wh: tuple[int, int] | None = None
    item_index: int | None = None

    @property
    def affinity(self) -> str:
        return self.media.key

    @property
    def object_key(self) -> str:
        return self.region_id and f"{self.media.key} {self.region_id}"


class Embed(Request[None], frozen=True):
    """Embed an image before anybody clicks on it."""

    lane, reply_type = Lane.INTERACTIVE, NoneType

    media: Media

    @property
    def affinity(self) -> str:
        return self.media.key


class ImageSearch(msgspec.Struct, frozen=True):
    """One search, on the images of one `<Image>` tag."""

    images: tuple[tuple[Media, int | None], ...]
    """Each with its place in a `valueList`."""
    search: Search


class Detect(Request[Regions], frozen=True):
    """Find objects in a task's images, and outline them where the output is not a box."""

    lane, reply_type = Lane.BATCH, Regions

    models: ModelPair
    searches: tuple[ImageSearch, ...]

    @property
    def affinity(self) -> str:
        return next((media.key for one in self.searches for media, _ in one.images), "")

    @property
    def wanted_models(self) -> ModelPair:
        return self.models


class Prepare(Request[None], frozen=True):
    """Do a `Detect` now, and keep its reply for when it is asked for."""

    lane, reply_type = Lane.BATCH, NoneType

    detect: Detect

    @property
    def affinity(self) -> str:
        return self.detect.affinity

    @property
    def wanted_models(self) -> ModelPair:
        return self.detect.models


class Candidates(msgspec.Struct):
    found: list[Found]


class FindCandidates(Request[Candidates], frozen=True):
    """Give the detector's boxes around a click that came without a label."""

    lane, reply_type = Lane.BATCH, Candidates

    models: ModelPair
    media: Media
    search: Search
    click: Point | None = None
    """Without one, the search is only prepared."""

    @property
    def affinity(self) -> str:
        return self.media.key

    @property
    def wanted_models(self) -> ModelPair:
        return self.models


class Follow(Request[Regions], frozen=True):
    """Follow the annotator's boxes through a video, for as long as there is time."""

    lane, reply_type = Lane.VIDEO, Regions

    media: Media
    rate: float
    tracks: tuple[Track, ...]
    frames_count: int | None = None
    """As the editor counts them."""
    may_mix_labels: bool = True

    @property
    def affinity(self) -> str:
        return self.media.key

    @property
    def object_key(self) -> str:
        return self.tracks[0].id and f"{self.media.key} {self.tracks[0].id}"


class Discovered(msgspec.Struct):
    is_finished: bool
    """If it is not, the same request goes on where this job stopped."""
    results: list[Result] = []


class Discover(Request[Discovered], frozen=True):
    """Find objects in a video, and track each one."""

    lane, reply_type = Lane.VIDEO, Discovered

    detector: ModelName
    media: Media
    rate: float
    search: Search

    @property
    def affinity(self) -> str:
        return self.media.key
