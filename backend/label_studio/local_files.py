"""A file on this machine as a task, for commands that work without Label Studio."""

import base64
from pathlib import Path

from backend.errors import InputError
from backend.label_studio.protocol import Task


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def task_for(path: Path) -> Task:
    return Task({"image": f"data:;base64,{base64.b64encode(read_file(path)).decode()}"})
