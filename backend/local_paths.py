"""Finding and reading the user's own files."""

import os
from pathlib import Path

from backend import limits
from backend.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def read_image_file(path: Path) -> bytes:
    if path.is_file() and path.stat().st_size > limits.IMAGE_MB << 20:
        raise InputError(f"{path} is larger than {limits.IMAGE_MB} MB. Use a smaller file.")
    return read_file(path)


def files_under(folder: Path) -> list[Path]:
    """In this folder and those below, by name. Hidden files, and the leftovers of a Mac's zip file, do not count."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check the path.")

    files, visited = [], set()
    # Links are followed, since sets often link to their images. A folder that is reached twice is read once.
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return files


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def as_text(path: str | Path) -> str:
    """A path may hold bytes that are not text, and JSON cannot. Each of those becomes a question mark."""
    return str(path).encode(errors="replace").decode()
