"""Fetching a task's file without handing out the token or reaching into the private network."""

import asyncio
import io
import ipaddress
import socket
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import httpx

from backend import limits
from backend.cancellation import Cancellation
from backend.errors import MediaError, MediaUnavailableError
from backend.media.location import Media, described, is_media_route, read_data_uri

Resolver = Callable[[str], Sequence[str]]
Conditions = dict[str, str]
"""Headers that ask for a file only if it has changed."""

_MAX_REDIRECTS = 5
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Access(Protocol):
    """Where Label Studio is, and how to sign in there."""

    url: str

    def headers(self, *, renew: bool = False) -> dict[str, str]: ...

    def refusal(self) -> str: ...


@cache
def tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def resolve(host: str) -> list[str]:
    return list(dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):
        carried = (
            ipaddress.IPv4Address(parsed.packed[-4:]) if parsed in _NAT64 else parsed.ipv4_mapped or parsed.sixtofour
        )
        parsed = carried or parsed
    return parsed.is_global and not parsed.is_multicast


@dataclass(frozen=True)
class Downloader:
    access: Access
    media_hosts: str
    timeout_s: float
    resolver: Resolver = resolve

    def fetch(
        self,
        media: Media,
        write: Callable[[bytes], object],
        limit_mb: int,
        conditions: Conditions | None = None,
        caller: Cancellation | None = None,
    ) -> Conditions | None:
        """Stream the file into `write`, and give the conditions for next time. Gives None if it has not changed."""
        if media.url.startswith("data:"):
            write(read_data_uri(media.url))
            return {}
        name, caller = described(media.url), caller or Cancellation()
        try:
            url = httpx.URL(self.access.url + media.url if media.url.startswith("/") else media.url)
            # asyncio, because only it can put one deadline on the whole exchange, dripping headers included.
            return asyncio.run(_within(self.timeout_s, caller, self._follow(url, write, limit_mb, conditions or {})))
        except asyncio.CancelledError:
            caller.check()
            raise
        except TimeoutError:
            raise MediaUnavailableError(
                f"{name} did not arrive within {self.timeout_s:g} s. Check its server, or raise --download-timeout."
            ) from None
        except (httpx.InvalidURL, UnicodeError):
            raise MediaError(f"{name} is not a valid URL. Correct the task's data.") from None
        except (httpx.RemoteProtocolError, httpx.ReadError):
            raise MediaUnavailableError(
                f"The download of {name} was cut short. Check its server or proxy, and try again."
            ) from None
        except (httpx.HTTPError, socket.gaierror) as error:
            fix = (
                f"Check that LABEL_STUDIO_URL ({self.access.url}) is right"
                if media.url.startswith("/")
                else "Check the URL"
            )
            raise MediaUnavailableError(
                f"{name} cannot be reached ({type(error).__name__}). {fix}, as seen from where samdino runs."
            ) from None

    def image_file(self, media: Media, caller: Cancellation | None = None) -> bytes:
        file = io.BytesIO()
        self.fetch(media, file.write, limits.IMAGE_MB, caller=caller)
        return file.getvalue()

    async def _follow(
        self, url: httpx.URL, write: Callable[[bytes], object], limit_mb: int, conditions: Conditions
    ) -> Conditions | None:
        signed_in, renewed, vouched_for = self._takes_token(url), False, False
        for _ in range(_MAX_REDIRECTS + 1):
            token = await asyncio.to_thread(self.access.headers, renew=renewed) if signed_in else {}
            proxy = None if self._is_label_studio(url) else _proxy_for(url)
            async with httpx.AsyncClient(
                verify=tls_context(), trust_env=False, proxy=proxy, timeout=httpx.Timeout(None, connect=10)
            ) as client:
                response = await self._open(client, url, conditions | token, vouched_for=vouched_for, pin=not proxy)
                if response.status_code == httpx.codes.NOT_MODIFIED and conditions:
                    return None
                if response.status_code == httpx.codes.UNAUTHORIZED and token and not renewed:
                    renewed = True
                elif response.has_redirect_location:
                    # Label Studio's media routes redirect to the storage that its administrator set up.
                    url, vouched_for, signed_in = url.join(response.headers["location"]), signed_in, False
                elif response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                    raise MediaUnavailableError(
                        f"{described(str(url))} answered HTTP {response.status_code}. Check its server, and try again."
                    )
                elif response.status_code != httpx.codes.OK:
                    raise MediaError(self._explain(url, response.status_code))
                else:
                    await _receive(response, url, write, limit_mb)
                    names = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
                    return {
                        condition: response.headers[name]
                        for name, condition in names.items()
                        if name in response.headers
                    }
        raise MediaError(f"{described(str(url))} redirects more than {_MAX_REDIRECTS} times. Use the file's own URL.")

    async def _open(
        self, client: httpx.AsyncClient, url: httpx.URL, headers: dict[str, str], *, vouched_for: bool, pin: bool
    ) -> httpx.Response:
        if url.scheme not in ("http", "https") or not url.host:
            raise MediaError("The file's URL, or a redirect from it, is not an http(s) URL. Correct the task's data.")
        host, addresses = url.raw_host.decode(), None
        if not (vouched_for or self._is_label_studio(url) or self._is_listed(url)):
            addresses = await asyncio.to_thread(self.resolver, host)
            if not all(map(is_public, addresses)):
                raise MediaError(
                    f"{url.host} is a loopback, private or link-local address, so it is not fetched. "
                    "If its files are meant to be labelled, add it to --media-hosts (SAMDINO_MEDIA_HOSTS)."
                )
        headers = {"Host": url.netloc.decode(), "User-Agent": "samdino", "Accept-Encoding": "identity", **headers}
        # Connecting to the address that was checked leaves no room for a second, different answer from DNS.
        *others, last = [url.copy_with(host=address) for address in addresses] if addresses and pin else [url]

        async def send(target: httpx.URL) -> httpx.Response:
            return await client.send(
                client.build_request("GET", target, headers=headers, extensions={"sni_hostname": host}), stream=True
            )

        for target in others:
            try:
                return await send(target)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await send(last)

    def _is_label_studio(self, url: httpx.URL) -> bool:
        own = httpx.URL(self.access.url)
        return (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port)

    def _takes_token(self, url: httpx.URL) -> bool:
        prefix = httpx.URL(self.access.url).path.rstrip("/")
        return (
            self._is_label_studio(url) and url.path.startswith(prefix) and is_media_route(url.path.removeprefix(prefix))
        )

    def _is_listed(self, url: httpx.URL) -> bool:
        listed = {entry.strip().lower().rpartition("//")[2].rstrip("/") for entry in self.media_hosts.split(",")}
        return bool({url.host, url.netloc.decode()} & listed)

    def _explain(self, url: httpx.URL, status: int) -> str:
        if self._takes_token(url) and status == httpx.codes.UNAUTHORIZED:
            return self.access.refusal()
        fix = "Check that the file exists and can be opened without logging in."
        if self._takes_token(url):
            fix = "Check that Label Studio shows it, and that the token's user can open the project."
            if "/local-files" in url.path:
                fix = (
                    "Label Studio needs LOCAL_FILES_SERVING_ENABLED, a document root, "
                    "and a Local Files storage that covers the file."
                )
        elif is_media_route(url.path):
            fix = (
                f"It looks like Label Studio's, but the token goes only to LABEL_STUDIO_URL ({self.access.url}). "
                "Make the two agree."
            )
        return f"{described(str(url))} answered HTTP {status}. {fix}"


async def _within(timeout_s: float, caller: Cancellation, download: Awaitable[Conditions | None]) -> Conditions | None:
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(download)

    def hang_up() -> None:
        with suppress(RuntimeError):  # The download is over, and its loop is closed.
            loop.call_soon_threadsafe(task.cancel)

    caller.when_cancelled(hang_up)
    return await asyncio.wait_for(task, timeout_s)


async def _receive(response: httpx.Response, url: httpx.URL, write: Callable[[bytes], object], limit_mb: int) -> None:
    too_large = MediaError(f"{described(str(url))} is larger than {limit_mb} MB. Use a smaller file.")
    room = limit_mb << 20
    if int(response.headers.get("content-length", 0)) > room:
        raise too_large
    async for chunk in response.aiter_bytes():
        if (room := room - len(chunk)) < 0:
            raise too_large
        write(chunk)


def _proxy_for(url: httpx.URL) -> str | None:
    proxy = urllib.request.getproxies_environment().get(url.scheme)
    return proxy if proxy and not urllib.request.proxy_bypass(url.host) else None
