"""Where a task's file is, in each of the forms that Label Studio stores."""

import base64
import re
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes, urlsplit

import msgspec

from backend.errors import MediaError

_MEDIA_ROUTE = re.compile(
    r"/data/upload/.+|/data/local-files/?|/storage-data/uploaded/?|/(tasks|projects)/\d+/(resolve|presign)/?"
)
_ON_LABEL_STUDIO = re.compile(
    r"(?:/[\w.-]+){0,3}?(/data/(?:upload|local-files)|/storage-data/|/(?:tasks|projects)/\d+/|/static/)"
)
_UPLOAD = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-([^/]+)$")  # Label Studio puts a random part before the name.
_STORAGE_SCHEMES = ("s3", "gs", "azure-blob", "azure-spi")


class Media(msgspec.Struct, frozen=True):
    url: str
    """A data URI, an http(s) URL, or a path on Label Studio."""
    key: str
    """Names the file in caches and routing, without giving the URL away."""

    @property
    def never_changes(self) -> bool:
        return self.url.startswith(("data:", "/data/upload/"))  # An upload's name begins with a random part.


def locate(value: Any, task_id: int | None, project_id: int | None) -> Media:
    if not isinstance(value, str) or not (url := value.strip()):
        raise MediaError(
            "The task's image or video field is not a URL. For a list of images, use valueList in the config."
        )
    scheme, colon, rest = url.partition(":")
    scheme = scheme.lower() if colon and not url.startswith("/") else ""
    identity = url
    if scheme in _STORAGE_SCHEMES and task_id is not None:
        identity = f"{project_id} {url}"  # Two projects may use one bucket name on different servers.
        url = f"/tasks/{task_id}/resolve/?fileuri={base64.urlsafe_b64encode(value.encode()).decode()}"
    elif scheme in ("http", "https", "data"):
        url = f"{scheme}:{rest}"
    elif url.startswith("//"):
        url = f"https:{url}"
    elif url.startswith("upload/"):  # How Label Studio names an upload that it keeps in cloud storage.
        url = f"/storage-data/uploaded/?filepath={quote(url)}"
    elif route := _ON_LABEL_STUDIO.match(url):
        url = url[route.start(1) :]  # What comes before is Label Studio's sub-path, which LABEL_STUDIO_URL has too.
    else:
        raise MediaError(
            "The task's file is a local path or has an unknown scheme, and those are never read. "
            "Use an upload, Local Files or cloud storage in Label Studio, an http(s) URL or a data URI."
        )
    return Media(url, blake2b(identity.encode(), digest_size=16).hexdigest())


def is_media_route(path: str) -> bool:
    """Whether Label Studio serves task files at this decoded path. Only such routes get the token."""
    return bool(_MEDIA_ROUTE.fullmatch(path)) and ".." not in re.split(r"[/\\]", unquote(path))


def read_data_uri(url: str) -> bytes:
    header, _, payload = url.partition(",")
    try:
        data = unquote_to_bytes(payload) if "%" in payload or not header.endswith(";base64") else payload.encode()
        return base64.b64decode(data + b"==") if header.endswith(";base64") else data
    except ValueError:
        raise MediaError("The task's data URI is not valid base64. Import the task again.") from None


def file_name(value: Any) -> str:
    """The name that a task's file had before it came into Label Studio. Empty if it has none."""
    if not isinstance(value, str) or (url := value.strip())[:5].lower() == "data:":
        return ""
    if url.partition(":")[0].lower() in _STORAGE_SCHEMES:
        return url.rpartition("/")[2]  # These are not percent-encoded.
    route, _, query = url.partition("#")[0].partition("?")
    path = unquote(route)
    if path.rstrip("/").endswith(("/data/local-files", "/storage-data/uploaded")):
        fields = dict(parse_qsl(query))
        path = fields.get("d") or fields.get("filepath", "")
    upload = _UPLOAD.search(path)
    return upload[1] if upload else path.rpartition("/")[2]


def described(url: str) -> str:
    """The file for a message, without credentials or the query that may hold a signature."""
    if url.startswith("data:"):
        return "the data URI"
    try:
        parts = urlsplit(url)
    except ValueError:
        return "the task's URL"
    return f"{parts.netloc.rpartition('@')[2]}{parts.path}"[:200]
