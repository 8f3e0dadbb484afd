"""The default models, and how a model is named in a version string. Loads without torch."""

from pathlib import Path

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
DEFAULT_DETECTOR = "IDEA-Research/grounding-dino-tiny"
FALLBACK_DETECTOR = "google/owlvit-base-patch32"


def is_checkpoint(name: str) -> bool:
    return Path(name).suffix in (".pt", ".pth")


def short_name(name: str) -> str:
    """A hub name and a local copy in a folder of that name count as the same model."""
    return Path(name).name
