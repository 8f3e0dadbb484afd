"""Reading `$key` references out of a task's data."""

import re
from collections.abc import Mapping
from typing import Any

from backend.errors import InputError

_REFERENCE = re.compile(r"\$([\w\[\].]*[\w\]])")
_UNNAMED = "$undefined$"  # The key of a file that was uploaded before the project had a config.


def look_up(data: Mapping[str, Any], path: str) -> Any:
    """Follow a path such as `shot.views[0]`. Gives None if it leads nowhere."""
    if path in data:
        return data[path]
    value: Any = data
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def fill(template: str, data: Mapping[str, Any]) -> Any:
    """The value of an attribute: a `$key` alone gives whatever is there, and keys inside text are spliced in."""

    def needed(path: str) -> Any:
        value = look_up(data, path)
        if value is None and (value := data.get(_UNNAMED)) is None:
            keys = ", ".join(key[:40] for key in list(data)[:10]) or "none"
            raise InputError(f"The task has no {path!r}, which the label config refers to. Its keys are: {keys}.")
        return value

    if template.startswith("$") and (template[1:] in data or _REFERENCE.fullmatch(template)):
        return needed(template[1:])
    return _REFERENCE.sub(lambda match: str(needed(match[1])), template)
