"""Where the token goes and which addresses are fetched. Every server here is our own, on loopback."""

import base64
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backend.errors import LabelStudioError, MediaError
from backend.label_studio.api.access import Access
from backend.label_studio.api.client import Api
from backend.media import download
from backend.media.download import Downloader, is_public
from backend.media.location import described, locate, read_data_uri
from tests.support.media_server import MediaServer, dripping, redirect
from tests.support.processes import on_a_thread

TOKEN = "legacy-secret"


@pytest.fixture
def studio():
    with MediaServer() as server:
        yield server


def fetch(studio, url, hosts="", key=TOKEN, limit_mb=1, timeout_s=5, **options):
    file = io.BytesIO()
    on_a_thread(
        Downloader(Access(studio.url, key), hosts, timeout_s, **options).fetch, locate(url, 7, 1), file.write, limit_mb
    )
    return file.getvalue()


def tokens(server):
    return [headers["Authorization"] for _, headers in server.requests]


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("/data/upload/1/a b é.jpg", "data/upload/1/a b é.jpg"),
        ("/data/upload/1/a%23b.jpg", "data/upload/1/a#b.jpg"),
        ("/data/local-files/?d=pics/a%20b.jpg", "data/local-files/"),
        ("/storage-data/uploaded/?filepath=upload/1/a.jpg", "storage-data/uploaded/"),
        ("s3://bucket/a #1.jpg", "tasks/7/resolve/"),
        ("upload/1/a b.jpg", "storage-data/uploaded/"),
        ("/sub-path/data/upload/1/a.jpg", "data/upload/1/a.jpg"),
        ("gs://bucket/a.jpg", "tasks/7/resolve/"),
        ("azure-blob://container/a.jpg", "tasks/7/resolve/"),
        ("{studio}/data/upload/1/a.jpg", "data/upload/1/a.jpg"),
    ],
)
def test_label_studios_media_is_fetched_with_the_token(studio, url, path):
    studio.add(path, b"pixels")
    assert fetch(studio, url.format(studio=studio.url)) == b"pixels"
    assert tokens(studio) == [f"Token {TOKEN}"]


@pytest.mark.parametrize(
    "url",
    [
        "{studio}/api/users",
        "/data/upload/../../api/users",
        "/data/upload/%2e%2e/%2e%2e/api/users",
        "/data/upload/%252e%252e/x",
        "{studio}/data/export/1.json",
        "/tasks/7/",
    ],
)
def test_the_token_goes_to_no_other_route(studio, url):
    with pytest.raises(MediaError, match="HTTP 404"):
        fetch(studio, url.format(studio=studio.url))
    assert tokens(studio) == [None]


def test_the_token_goes_to_no_other_host_even_on_a_media_route(studio, media):
    assert fetch(studio, media.add("data/upload/1/a.jpg", b"pixels"), hosts="127.0.0.1") == b"pixels"
    assert tokens(media) == [None]


def test_storage_that_label_studio_redirects_to_is_allowed_and_gets_no_token(studio, media):
    studio.add("tasks/7/resolve/", redirect(media.add("a.jpg", b"pixels") + "?signature=1"))
    assert fetch(studio, "s3://bucket/a.jpg") == b"pixels"
    assert tokens(media) == [None]


def test_a_redirect_into_label_studio_gets_no_token(studio, media):
    url = media.add("a.jpg", redirect(studio.add("data/upload/1/a.jpg", b"pixels")))
    fetch(studio, url, hosts="127.0.0.1")
    assert tokens(studio) == [None]


def test_an_open_redirect_in_label_studio_vouches_for_nothing(studio, media):
    with pytest.raises(MediaError, match="--media-hosts"):
        fetch(studio, studio.add("user/login", redirect(media.add("a.jpg", b"private"))))
    assert media.requests == []


def test_a_private_address_is_refused_and_the_setting_is_named(studio, media):
    url = media.add("a.jpg", b"pixels")
    with pytest.raises(MediaError, match="--media-hosts"):
        fetch(studio, url)
    assert media.requests == []
    assert fetch(studio, url, hosts=f"other.example, 127.0.0.1:{media.port}") == b"pixels"


def test_the_rule_holds_after_a_redirect_from_an_allowed_host(studio, media):
    with MediaServer() as private, pytest.raises(MediaError, match="--media-hosts"):
        fetch(studio, media.add("a.jpg", redirect(private.add("b.jpg", b"private"))), hosts=f"127.0.0.1:{media.port}")
    assert private.requests == []


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_private_addresses_are_known_in_every_spelling(address):
    assert not is_public(address)
    assert is_public("93.184.216.34")


def test_a_name_is_judged_by_what_it_resolves_to(studio, media):
    with pytest.raises(MediaError, match=r"photos\.example is a loopback"):
        fetch(studio, f"http://photos.example:{media.port}/a.jpg", resolver=lambda _: ["127.0.0.1"])


def test_the_connection_goes_to_the_address_that_was_checked(studio, media, monkeypatch):
    monkeypatch.setattr(download, "is_public", lambda address: address.startswith("127."))
    media.add("a.jpg", b"pixels")
    asked = []

    data = fetch(
        studio,
        f"http://photos.example:{media.port}/a.jpg",
        resolver=lambda host: asked.append(host) or ["127.0.0.2", "127.0.0.1"],
    )

    assert data == b"pixels"
    assert asked == ["photos.example"]
    assert media.requests[0][1]["Host"] == f"photos.example:{media.port}"


@pytest.mark.parametrize(
    "url", ["file:///tmp/a.jpg", "/tmp/a.jpg", "a.jpg", "C:\\a.jpg", "ftp://host/a.jpg", "", None, ["a.jpg"]]
)
def test_local_paths_and_other_schemes_are_never_read(url):
    with pytest.raises(MediaError):
        locate(url, 7, 1)


def test_a_redirect_to_a_local_file_is_refused(studio):
    studio.add("data/upload/1/a.jpg", redirect("file:///tmp/a.jpg"))
    with pytest.raises(MediaError, match="not an http"):
        fetch(studio, "/data/upload/1/a.jpg")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (dripping(b"HTTP/1.0 200 OK\r\n\r\n"), "did not arrive within 1 s"),
        (dripping(b"HTTP/1.0 200 OK\r\nX-Slow: "), "did not arrive within 1 s"),
        (dripping(b"HTTP/1.0 200 OK\r\nContent-Length: 9999999999\r\n\r\n"), "larger than 1 MB"),
        (dripping(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(2 << 20)), "larger than 1 MB"),
        (lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nshort"), "cut short"),
        (redirect("/a.jpg"), "redirects more than"),
        (lambda handler: handler.reply(403), "HTTP 403"),
    ],
)
def test_a_bad_download_is_explained_without_its_signature(studio, media, entry, cause):
    with pytest.raises(MediaError, match=cause) as raised:
        fetch(studio, media.add("a.jpg", entry) + "?signature=secret", hosts="127.0.0.1", timeout_s=1)
    assert "secret" not in str(raised.value)


def test_credentials_in_a_url_stay_out_of_messages():
    assert described("https://user:secret@host/a.jpg?secret#secret") == "host/a.jpg"


def test_an_access_token_that_expires_is_renewed_once(studio):
    issued, valid = [], set()

    def exchange(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        issued.append(f"access-{len(issued)}")
        valid.add(f"Bearer {issued[-1]}")
        handler.reply(200, json.dumps({"access": issued[-1]}).encode())

    studio.add("api/token/refresh", exchange)
    for path in ("data/upload/1/a.jpg", "api/projects/1/"):
        studio.add(
            path, lambda handler: handler.reply(200 if handler.headers["Authorization"] in valid else 401, b"{}")
        )
    access = Access(studio.url, "a.personal.token")

    for call in (
        lambda: on_a_thread(Downloader(access, "", 5).fetch, locate("/data/upload/1/a.jpg", 1, 1), len, 1),
        lambda: Api(access).project(1),
    ):
        valid.clear()
        call()
        call()

    assert len(issued) == 2
    assert "a.personal.token" not in str(tokens(studio))


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        (None, "Set LABEL_STUDIO_API_KEY"),
        ("wrong", "refused LABEL_STUDIO_API_KEY"),
        ("a.wrong.one", "refused LABEL_STUDIO_API_KEY"),
    ],
)
def test_a_missing_or_wrong_token_names_the_variable(studio, key, fix):
    for path in ("data/upload/1/a.jpg", "api/token/refresh"):
        studio.add(path, lambda handler: handler.reply(401))
    with pytest.raises((MediaError, LabelStudioError), match=fix):
        fetch(studio, "/data/upload/1/a.jpg", key=key)


@given(st.binary(max_size=50))
def test_data_uris_are_read_padded_wrapped_or_escaped(data):
    text = base64.b64encode(data).decode()
    for spelling in (text, text.rstrip("="), "\n".join(text), text.replace("+", "%2B").replace("=", "%3D")):
        assert read_data_uri(f"data:image/png;base64,{spelling}") == data


def test_one_storage_uri_is_one_image_within_a_project_only():
    assert locate("s3://b/a.jpg", 1, 1).key == locate("s3://b/a.jpg", 2, 1).key != locate("s3://b/a.jpg", 3, 2).key
