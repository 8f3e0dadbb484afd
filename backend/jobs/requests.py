"""What each kind of job carries. These are all that a front and a worker share."""

import msgspec

from backend.label_studio.config.targets import Query, Target
from backend.label_studio.editor.keyframes import Track
from backend.media.location import Media
from model_adapters.interfaces import Box, Prompt
from model_adapters.names import short_name

VERSION_PREFIX = "samdino:"


def model_version(detector: str, segmenter: str) -> str:
    return f"{VERSION_PREFIX}{short_name(detector)}+{short_name(segmenter)}"


class Found(msgspec.Struct, frozen=True):
    """A box from the detector, and the result that it would become."""

    box: Box
    target: Target
    score: float


class Wanted(msgspec.Struct, frozen=True):
    prompt: Prompt
    target: Target
    candidates: tuple[Found, ...] = ()
    """For a prompt without a label: the one that fits the mask best names it. If none fits, `target` does."""
    prompt_id: str = ""
    """The editor's id of a prompt box."""


class Click(msgspec.Struct, frozen=True):
    media: Media
    objects: tuple[Wanted, ...]
    editor_size_wh: tuple[int, int] | None = None
    item_index: int | None = None


class Warm(msgspec.Struct, frozen=True):
    media: Media


class Search(msgspec.Struct, frozen=True):
    """What to detect on the images of one `<Image>` tag."""

    images: tuple[tuple[Media, int | None], ...]
    """Each with its place in a `valueList`."""
    queries: tuple[Query, ...]
    tile_px: int | None = None


class Preannotate(msgspec.Struct, frozen=True):
    searches: tuple[Search, ...]
    threshold_scale: float | None = None
    """For scoring: ignore the config's thresholds, and use this share of the detector's default."""


class Follow(msgspec.Struct, frozen=True):
    media: Media
    rate: float
    tracks: tuple[Track, ...]
    frames_count: int | None = None
    """As the editor counts them."""
    may_mix_labels: bool = True


class Discover(msgspec.Struct, frozen=True):
    media: Media
    rate: float
    queries: tuple[Query, ...]
    tile_px: int | None = None
