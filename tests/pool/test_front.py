"""The front alone: its protocol without workers, and its guards."""

import base64
import http.client
import json
import resource
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from backend import limits
from backend.pool.messages import Lane
from backend.pool.presence import Announcer, Presence
from backend.settings import read_settings
from tests.support.bodies import config, point, recorded, request
from tests.support.pictures import data_uri, disc
from tests.support.processes import Backend, RedisServer, samdino, wait_for

AUTH = ("operator", "pässword")
CLICK = request("https://media.example.com/a.jpg?signature=secret", [point(50, 50)])


@pytest.fixture(scope="module")
def front():
    with (
        RedisServer() as redis,
        Backend(
            command="serve", REDIS_URL=redis.url, BASIC_AUTH_USER=AUTH[0], BASIC_AUTH_PASS=AUTH[1], LOG_LEVEL="DEBUG"
        ) as process,
    ):
        process.http.auth = AUTH
        yield process


def test_health_and_setup_need_neither_workers_nor_the_queue():
    with Backend(command="serve", REDIS_URL="unix:///nowhere.sock", SAMDINO_DETECTOR="") as alone:
        version = "samdino:grounding-dino-tiny+sam2.1-hiera-tiny"
        assert alone.http.get("/health").json() == {"status": "UP"}
        assert alone.http.post("/setup", json=recorded("setup")).json()["model_version"].startswith(f"{version}:")
        assert alone.http.get("/versions").json() == {"versions": [version]}
        for name in ("annotation-created", "start-training", "tasks-created"):
            assert alone.http.post("/webhook", json=recorded(f"webhook-{name}")).status_code == 200
        for response in (alone.http.get("/ready"), alone.post(CLICK)):
            assert response.status_code == 503
            assert "REDIS_URL" in response.json()["error"]
        assert "Not ready" in alone.http.get("/status").text
        assert "samdino_queue_server_up 0" in alone.http.get("/metrics").text


@pytest.mark.parametrize(
    ("body", "lane"),
    [
        (CLICK, "interactive"),
        (recorded("predict-retrieve-batch"), "batch"),
        (recorded("interactive-video-box-then-label"), "video"),
    ],
)
def test_a_lane_without_workers_is_a_503_that_names_it(front, body, lane):
    response = front.post(body)
    assert response.status_code == 503
    assert f"samdino worker --lane {lane}" in response.json()["error"]


@contextmanager
def announced(front, presence):
    """A worker that takes no job."""
    announcer = Announcer(front.pool.redis, presence)
    announcer.announce()
    try:
        yield announcer
    finally:
        announcer.withdraw()


def test_a_job_is_json_with_a_short_lease_and_goes_with_its_worker(front):
    redis = front.pool.redis
    with ThreadPoolExecutor() as threads:
        with announced(front, Presence("stuck", "id", Lane.INTERACTIVE, 1, "ready")):
            answer = threads.submit(front.post, CLICK)
            (key,) = wait_for(lambda: redis.keys("rq:job:*"))

            assert json.loads(zlib.decompress(redis.hget(key, "data")))[0] == "Click"
            assert redis.hget(key, "description") == b"Click"
            assert 0 < redis.ttl(key) <= 10
        assert answer.result().status_code == 503
    assert redis.keys("rq:job:*") == []


def test_more_requests_than_may_wait_get_a_503_and_health_still_answers(front):
    data, redis = json.dumps(CLICK).encode(), front.pool.redis
    credentials = base64.b64encode(":".join(AUTH).encode())
    head = b"POST /predict HTTP/1.1\r\nHost: x\r\nAuthorization: Basic %b\r\nContent-Length: %d\r\n\r\n"
    with announced(front, Presence("stuck", "id", Lane.INTERACTIVE, 1, "ready")) as worker, ExitStack() as callers:
        for _ in range(limits.WAITING_REQUESTS):
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", front.port)))
            caller.sendall(head % (credentials, len(data)) + data)
        wait_for(lambda: worker.announce() or len(redis.keys("rq:job:*")) == limits.WAITING_REQUESTS)

        response = front.post(CLICK)

        assert response.status_code == 503
        assert "queue is full" in response.json()["error"]
        assert front.http.get("/health").status_code == 200
    wait_for(lambda: not redis.keys("rq:job:*"))


@pytest.mark.parametrize("changes", [{"lane": "learning"}, {"state": "resting"}, {"pid": "not a number"}])
def test_a_worker_of_a_newer_version_does_not_break_the_front(front, changes):
    with announced(front, Presence(**{"slot": "newer", "id": "id", "lane": "video", "pid": 1} | changes)):
        assert front.http.get("/status").status_code == 200
        assert front.http.get("/metrics").status_code == 200
        assert "No interactive worker" in front.post(CLICK).json()["error"]


def test_basic_auth_guards_all_but_health_ready_and_the_webhook(front):
    def status(method, path, auth):
        return front.http.request(method, path, json={}, auth=auth).status_code

    assert [status(*call, None) for call in [("GET", "/health"), ("GET", "/ready"), ("POST", "/webhook")]] == [
        200,
        503,
        200,
    ]
    for call in [
        ("POST", "/setup"),
        ("POST", "/predict"),
        ("GET", "/status"),
        ("GET", "/metrics"),
        ("GET", "/versions"),
    ]:
        assert status(*call, None) == 401
        assert status(*call, ("operator", "wrong")) == 401
        assert status(*call, AUTH) != 401
    assert front.http.get("/status", auth=None, headers={"Authorization": "Bearer é".encode()}).status_code == 401


def test_listening_beyond_loopback_needs_auth_or_an_opt_out():
    refused = samdino("serve", "--host", "0.0.0.0")
    assert refused.returncode == 1
    assert "BASIC_AUTH_USER" in refused.stderr
    assert "--allow-anonymous" in refused.stderr
    assert read_settings(host="0.0.0.0", allow_anonymous=True).allows("0.0.0.0")


def test_a_web_page_cannot_make_the_front_work(front):
    assert front.http.post("/predict", json=CLICK, headers={"Origin": "https://page.example"}).status_code == 403


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not the UTF-8 JSON"),
        (b'{"tasks": [{"data": {"a": "\xff"}}], "label_config": ""}', "not the UTF-8 JSON"),
        (b'{"tasks": [{"data": {"a": ' + b"[" * 100_000, "not the UTF-8 JSON"),
        (b'{"tasks": []}', "label_config"),
        (request("/data/upload/1/a.jpg", [point(n, 50) for n in range(65)]), "more than 64"),
        (request("/data/upload/1/a.jpg", [point("left", 50)]), "cannot be read"),
        (request("/data/upload/1/a.jpg", [point(5, 5, label="dog")]), "'dog' is missing"),
        (request("/data/upload/1/a.jpg", [point(5, 5) | {"to_name": "other"}]), "'other', which is not an Image"),
        (request("/data/upload/1/a.jpg", [point(5, 5)], config().replace("$image", "$photo")), "no 'photo'"),
    ],
    ids=range(9),
)
def test_bad_input_is_a_422_that_names_the_cause(front, body, cause):
    response = front.http.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 422, response.text
    assert cause in response.json()["error"], response.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")
def test_oversized_input_is_refused_under_a_memory_cap():
    with Backend(command="serve", REDIS_URL="unix:///nowhere.sock") as capped:
        capped.process.rlimit(resource.RLIMIT_DATA, (capped.process.memory_info().data + (300 << 20),) * 2)
        announced = http.client.HTTPConnection("127.0.0.1", capped.port)
        announced.request("POST", "/predict", headers={"Content-Length": str(10 << 30)})
        assert announced.getresponse().status == 413
        assert capped.http.post("/predict", content=(bytes(1 << 20) for _ in range(600))).status_code == 413
        laughs = (
            '<!DOCTYPE v [<!ENTITY a0 "aaaaaaaaaa">'
            + "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(9))
            + "]><View>&a9;</View>"
        )
        assert "DOCTYPE" in capped.post(request("/data/upload/1/a.jpg", label_config=laughs)).text


def test_secrets_and_tracebacks_reach_no_log_reply_or_page(backend, media):
    backend.http.post("/setup", json=recorded("setup") | {"access_token": "secret"})
    body = request(f"{media.url}/absent.jpg?signature=secret", [point(50, 50)])
    body["params"] |= {"login": "secret", "password": "secret"}
    seen = backend.post(body).text + backend.http.get("/status").text + backend.log + backend.run("status").stdout
    assert seen.count("absent.jpg answered HTTP 404") >= 4
    assert "secret" not in seen
    assert "Traceback" not in seen


def test_metrics_are_prometheus_and_count_clicks(backend):
    def read():
        families = text_string_to_metric_families(backend.http.get("/metrics").text)
        return {
            (one.name, one.labels.get("lane") or one.labels.get("kind"), one.labels.get("outcome")): one.value
            for family in families
            for one in family.samples
        }

    clicks = ("samdino_predict_seconds_count", "interactive", "ok")
    before = read().get(clicks, 0)
    backend.results(request(data_uri(disc()[0]), [point(50, 50)]))
    assert read()[clicks] == before + 1
    assert read()["samdino_worker_ready", "batch", None] == 1


def test_no_command_and_no_part_of_the_front_imports_torch():
    imports = "import sys, backend.cli.main, backend.worker.main; backend.cli.main.create_app()"
    code = f"{imports}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
