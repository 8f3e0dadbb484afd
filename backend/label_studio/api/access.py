"""Where Label Studio is, and the Authorization header that it takes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from backend.errors import LabelStudioDownError, LabelStudioError
from backend.media.download import tls_context

_RENEW_AFTER_S = 240  # An access token lasts 300 s.


class Access:
    """Safe to share between threads."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.url, self._api_key = url, api_key
        self._token, self._renew_at = "", 0.0
        self._lock = threading.Lock()

    @property
    def has_key(self) -> bool:
        return bool(self._api_key)

    def headers(self, *, renew: bool = False) -> dict[str, str]:
        if not self._api_key:
            return {}
        if self._api_key.count(".") != 2:
            return {"Authorization": f"Token {self._api_key}"}
        with self._lock:
            if renew or time.monotonic() >= self._renew_at:
                self._token, self._renew_at = self._exchange(), time.monotonic() + _RENEW_AFTER_S
            return {"Authorization": f"Bearer {self._token}"}

    def client(self, timeout_s: float = 60) -> httpx.Client:
        # No proxy from the environment: it would see the token. No reused connections: Label Studio's own server
        # stalls for 40 ms on each.
        return httpx.Client(
            headers={"Connection": "close"},
            base_url=self.url,
            timeout=httpx.Timeout(timeout_s, connect=5),
            verify=tls_context(),
            trust_env=False,
        )

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise LabelStudioDownError(
                f"Label Studio does not answer at {self.url} ({type(error).__name__}). Start it, "
                "or correct LABEL_STUDIO_URL."
            ) from None

    def refusal(self) -> str:
        if not self._api_key:
            return "Label Studio wants a token. Set LABEL_STUDIO_API_KEY to one from its Account & Settings page."
        return (
            "Label Studio refused LABEL_STUDIO_API_KEY. Make a personal access token on its Account & Settings page; "
            "a legacy token works only where the organization allows them."
        )

    def _exchange(self) -> str:
        """A personal access token is a refresh token, to be traded for a short-lived one."""
        with self.reaching(), self.client() as client:
            response = client.post("/api/token/refresh", json={"refresh": self._api_key}, timeout=10)
        if response.is_server_error:
            raise LabelStudioDownError(
                f"Label Studio answered HTTP {response.status_code} to the token exchange. Check its log."
            )
        if response.status_code != httpx.codes.OK:
            raise LabelStudioError(self.refusal())
        return str(response.json()["access"])
