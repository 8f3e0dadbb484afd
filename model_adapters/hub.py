"""Finding a model's files: in a local folder, in the hub's cache, or by download."""

import logging
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from model_adapters.errors import HubRefusedError, ModelError

log = logging.getLogger(__name__)

_SMALL_FILES = ["*.json", "*.txt"]
_WEIGHTS = "*.safetensors"


def locate(name: str) -> Path:
    """Give the folder that holds the model. A cached model needs no network."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    try:
        return _cached(name) or _download(name)
    except HFValidationError:
        raise ModelError(f"{name!r} is neither a folder nor a hub name such as 'owner/model'.") from None


def _cached(name: str) -> Path | None:
    try:
        folder = Path(snapshot_download(name, allow_patterns=[*_SMALL_FILES, _WEIGHTS], local_files_only=True))
    except OSError:
        return None
    return folder if any(folder.glob(_WEIGHTS)) else None


def _download(name: str) -> Path:
    try:
        # The weights come last, so that their presence marks a whole download.
        snapshot_download(name, allow_patterns=_SMALL_FILES)
        log.info("Downloading %s from the Hugging Face hub.", name)
        return Path(snapshot_download(name, allow_patterns=[*_SMALL_FILES, _WEIGHTS]))
    except HFValidationError:
        raise
    except Exception as error:  # The hub client lets its transport's own exception types through.
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = answer.response.status_code if isinstance(answer, HfHubHTTPError) else None
        if status in (401, 403, 404):  # 401 is a bad HF_TOKEN or, without one, a model that does not exist.
            raise (ModelError if status == 401 else HubRefusedError)(
                f"The hub refused {name} (HTTP {status}). Check the name, check HF_TOKEN, "
                "or give the path of a local folder."
            ) from error
        raise ModelError(
            f"{name} is not cached and could not be downloaded ({type(answer or error).__name__}). "
            "Check the network and the free disk space, or give the path of a local folder."
        ) from error
