"""A file on this machine as a task, for commands that work without Label Studio."""

import base64
from pathlib import Path

from backend.label_studio.protocol import Task
from backend.local_paths import read_image_file
from backend.media.image_files import for_browser
from backend.media.images import is_heic


def task_for(path: Path) -> Task:
    data = read_image_file(path)
    if is_heic(data):
        data = for_browser(data, path.name).data
    return Task({"image": f"data:;base64,{base64.b64encode(data).decode()}"})
