"""Who may call the front, and with how much. Both HTTP hosts apply these."""

import base64
import secrets

from backend import limits
from backend.errors import SamdinoError, TooLargeError
from backend.settings import Settings

_OPEN_PATHS = ("/", "/health", "/ready", "/webhook")  # Label Studio sends no credentials to the webhook.
_WEBHOOK_MB = 8


class UnauthorizedError(SamdinoError):
    status = 401


class ForbiddenCallerError(SamdinoError):
    status = 403


def admit(path: str, authorization: str | None, origin: str | None, basic_auth: tuple[str, str] | None) -> None:
    if origin is not None:
        raise ForbiddenCallerError("Web pages may not call this backend. Call it from Label Studio's server.")
    if basic_auth and path not in _OPEN_PATHS:
        scheme, _, given = (authorization or "").partition(" ")
        pair = ":".join(basic_auth)
        # Label Studio's client encodes the pair as Latin-1, and browsers as UTF-8.
        spellings = [pair.encode(), *([pair.encode("latin-1")] if max(pair) <= "\xff" else [])]
        matches = [secrets.compare_digest(given.strip().encode(), base64.b64encode(spelling)) for spelling in spellings]
        if scheme.lower() != "basic" or not any(matches):
            raise UnauthorizedError(
                "Wrong or missing Basic auth. Give Label Studio the BASIC_AUTH_USER and BASIC_AUTH_PASS."
            )


def check_size(path: str, size: int) -> None:
    if size > (limit_mb := limits.BODY_MB if path == "/predict" else _WEBHOOK_MB) << 20:
        raise TooLargeError(f"The request is larger than {limit_mb} MB. Select fewer tasks, or use `samdino annotate`.")


def admit_peer(address: str, settings: Settings) -> None:
    """For a host whose listening address is not ours to choose."""
    if not settings.allows(address):
        raise ForbiddenCallerError(
            "Other machines need Basic auth. Set BASIC_AUTH_USER and BASIC_AUTH_PASS on the backend."
        )
