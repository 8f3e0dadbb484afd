"""The default models, and how a model is named in a job. Loads without torch."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
DEFAULT_DETECTOR = "IDEA-Research/grounding-dino-tiny"
FALLBACK_DETECTOR = "google/owlvit-base-patch32"


def is_checkpoint(name: str) -> bool:
    return Path(name).suffix in (".pt", ".pth")


def weight_files(name: str) -> list[Path]:
    """Those of a local folder or checkpoint. A hub name has none."""
    path = Path(name).expanduser()
    if path.is_dir():
        return sorted(path.glob("*.safetensors"))
    return [path] if path.is_file() else []


@dataclass(frozen=True)
class ModelName:
    """Two are equal if they have the same hub name, or the same weights under the same file or folder name."""

    key: str
    name: str = field(compare=False)
    """What to load: a hub name or a path."""

    @classmethod
    def of(cls, name: str) -> "ModelName":
        """The key of a local model holds a digest of its weights, since training it again often keeps its path."""
        digests = []
        for path in weight_files(name):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest()[:16])
        return cls(" ".join([Path(name).name, *digests]) if digests else name, name)

    def __str__(self) -> str:
        return Path(self.name).name


@dataclass(frozen=True)
class ModelPair:
    """The models that make a pre-annotation."""

    detector: ModelName
    segmenter: ModelName

    @property
    def key(self) -> tuple[str, str]:
        return self.detector.key, self.segmenter.key

    def __str__(self) -> str:
        return f"{self.detector}+{self.segmenter}"
