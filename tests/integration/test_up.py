"""`samdino up`: what it starts, what it says, and what it leaves behind."""

import signal
import stat
from pathlib import Path

import psutil
import pytest

from backend.pool.local import local_queue_url, url_file
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import config, pixels, point, request
from tests.support.pictures import data_uri, disc
from tests.support.processes import ROOT, Backend, RedisServer, is_running, samdino, wait_for
from tests.support.stand_ins import StandInBackend

IMAGE, TRUTH = disc()
CLICK = request(data_uri(IMAGE), [point(50, 50)])


def test_it_says_where_it_is_and_keeps_its_queue_private(backend):
    assert f"Ready. Give Label Studio this URL: {backend.url}" in backend.log
    assert backend.http.get("/ready").status_code == 200
    socket_path = Path(local_queue_url(backend.port).removeprefix("unix://"))
    assert stat.S_IMODE(socket_path.parent.stat().st_mode) == 0o700
    listening = [
        one.laddr
        for process in backend.family()
        for one in process.net_connections()
        if one.status == psutil.CONN_LISTEN
    ]
    assert listening == [("127.0.0.1", backend.port)]


def test_a_second_one_on_the_same_port_is_refused_and_harms_nothing(backend):
    assert f"Port {backend.port} is in use" in backend.run("up").stderr
    assert "interactive-1" in backend.run("status").stdout


def test_commands_say_when_no_pool_runs_on_the_port():
    assert "no `samdino up` runs on port 1." in samdino("status", "--port", 1).stderr


def test_on_redis_with_mixed_devices_only_workers_import_torch_and_after_the_fallback_is_set(tmp_path, random_dino):
    record = tmp_path / "imports"
    hooks = {
        "PYTHONPATH": ROOT / "tests/support/hooks",
        "RECORD_TORCH_IMPORTS": record,
        "PYTORCH_ENABLE_MPS_FALLBACK": "0",
    }
    workers = "interactive=cuda:7/fp16,interactive=cpu/bf16,batch=cuda:7"
    with (
        RedisServer() as redis,
        Backend(
            "--workers", workers, "--detector", random_dino, "--cache-dir", tmp_path, REDIS_URL=redis.url, **hooks
        ) as up,
    ):
        assert mask_iou(pixels(up.results(CLICK)), TRUTH) > 0.95
        (prediction,) = up.post(
            request(data_uri(IMAGE), label_config=config("RectangleLabels", attributes='model_score_threshold="0"'))
        ).json()["results"]
        assert prediction["model_version"].startswith("samdino:random-dino+sam2.1-hiera-tiny:")
        assert prediction["result"]

        assert sorted(record.read_text().splitlines()) == sorted(
            f"{one.pid} 1" for one in up.workers("interactive") + up.workers("batch")
        )
        assert not [process for process in up.family() if "valkey" in process.name()]
        assert up.log.count("interactive-1 asked for cuda:7/fp16, which this machine lacks. It runs on cpu/fp32.") == 1
        assert up.log.count("batch-1 asked for cuda:7/fp32") == 1
        for shown in (
            samdino("status", "--port", up.port).stdout,
            up.http.get("/status").text.replace("</td><td>", " "),
        ):
            assert all(pair in " ".join(shown.split()) for pair in ("cuda:7/fp16 cpu/fp32", "cpu/bf16 cpu/bf16"))
        assert "queue-secret" not in up.log + "".join(" ".join(process.cmdline()) for process in up.family())

        family = up.family()
        up.popen.send_signal(signal.SIGINT)
        assert up.popen.wait(20) == 0
        assert not list(filter(is_running, family))


def test_a_named_detector_that_cannot_load_is_an_error_and_clicks_still_work(tmp_path, checkpoint):
    with Backend(
        "--detector", tmp_path, "--segmenter", checkpoint, "--segmenter-config", "sam2.1_hiera_t", wait=False
    ) as up:
        up.wait_for_log("but without the batch lane")
        assert mask_iou(pixels(up.results(CLICK)), TRUTH) > 0.95
        for response in (up.post(request(data_uri(IMAGE))), up.http.get("/ready")):
            assert response.status_code == 503
            assert "cannot be read as a detector" in response.text

        family, socket_path = up.family(), Path(local_queue_url(up.port).removeprefix("unix://"))
        up.popen.terminate()
        assert up.popen.wait(20) == 0
        assert not list(filter(is_running, family))
        assert not socket_path.exists()
        assert not url_file(up.port).exists()


@pytest.mark.parametrize("when", ["loading", "ready"])
def test_killed_outright_it_leaves_no_orphans_and_starts_again(when):
    with StandInBackend(wait=when == "ready") as up:
        wait_for(lambda: len(up.family()) == 7)
        family = up.family()
        up.popen.kill()
        wait_for(lambda: not list(filter(is_running, family)), 20)
    if when == "ready":
        with StandInBackend(SAMDINO_PORT=up.port) as again:
            assert up.http.post("/predict", json=CLICK).status_code == 200, again.log
