"""Real processes for tests: ours, and Redis."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from backend.cli.main import create_app
from backend.errors import SamdinoError
from backend.label_studio.api.local_server import answers
from backend.pool.client import Pool
from backend.pool.local import local_queue_url
from backend.pool.messages import Urgency
from backend.threads import in_background

ROOT = Path(__file__).parents[2]
OWLVIT = "google/owlvit-base-patch32"
SAM = "facebook/sam2.1-hiera-tiny"
MODELS_VERSION = "samdino:owlvit-base-patch32+sam2.1-hiera-tiny"
"""Also the whole version of a prediction that the first release stored."""
SAMDINO = [str(Path(sys.executable).with_name("samdino"))]
_OURS = ("SAMDINO_", "LABEL_STUDIO_", "BASIC_AUTH_", "REDIS_URL", "LOG_LEVEL", "PYTORCH_ENABLE_MPS")


def need(found, what):
    """Skip where a program is absent, except under .ci/run, which has installed them all."""
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_TEST_TOOLS") else pytest.skip)(f"{what} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, timeout_s=60, every_s=0.1):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        time.sleep(every_s)
    return value


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS)}
    return inherited | {name: str(value) for name, value in variables.items()}


def samdino(*arguments, timeout_s=300, **variables):
    command = [*SAMDINO, *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=timeout_s)


def on_a_thread(function, *arguments, **options):
    """For code that starts an event loop. Once a test has used the browser, this thread has a running one."""
    return in_background(lambda: function(*arguments, **options)).result()


def samdino_here(*arguments, **variables):
    """Run a command in this process, which saves a second. `error` is the message that it ends with, if any."""
    wanted = dict.fromkeys(name for name in os.environ if name.startswith(_OURS)) | environment(**variables)
    done = on_a_thread(CliRunner().invoke, create_app(), list(map(str, arguments)), env=wanted)
    if not isinstance(done.exception, SamdinoError | SystemExit | None):
        raise AssertionError(done.output) from done.exception
    lines = {" ".join(line.split()) for line in done.output.splitlines()}
    return SimpleNamespace(returncode=done.exit_code, output=done.output, lines=lines, error=str(done.exception or ""))


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, cwd=None, **variables):
        self._log = tempfile.NamedTemporaryFile(prefix="samdino-test-", suffix=".log")  # noqa: SIM115
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env=environment(**variables),
            cwd=cwd,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            stdin=subprocess.DEVNULL,
        )
        self.process = psutil.Process(self.popen.pid)

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self, condition, timeout_s=600):
        wait_for(lambda: condition() or self.popen.poll() is not None, timeout_s)
        assert condition(), self.log
        return self

    def wait_for_log(self, text, timeout_s=600):
        return self.wait_until(lambda: text in self.log, timeout_s)

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def stop(self, number=signal.SIGTERM):
        if self.popen.poll() is None:
            family = self.family()
            self.popen.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(20)
            for process in filter(is_running, family):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop()
        if kind:
            print(self.log[-6000:])


class Backend(Process):
    """`samdino up` or `samdino serve` on a port of its own."""

    def __init__(self, *arguments, command="up", program=SAMDINO, wait=True, cwd=None, **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {"SAMDINO_PORT": self.port, "SAMDINO_DETECTOR": OWLVIT, "SAMDINO_MEDIA_HOSTS": "127.0.0.1"}
        self.variables = defaults | variables
        super().__init__([*program, *filter(None, [command]), *arguments], cwd, **self.variables)
        self.http = httpx.Client(
            base_url=self.url, timeout=120, trust_env=False, limits=httpx.Limits(max_connections=400)
        )
        if wait:
            try:
                self.wait_for_log("Ready.") if command == "up" else self.wait_until(
                    lambda: answers(f"{self.url}/health")
                )
            except BaseException:
                self.stop()
                raise

    @cached_property
    def pool(self):
        return Pool(self.variables.get("REDIS_URL") or local_queue_url(self.port))

    def workers(self, lane):
        return [worker for worker in self.pool.workers() if worker.lane == lane and worker.state == "ready"]

    def wait_for_heartbeat(self, lane, count=2):
        """The second heartbeat from now is sure to tell of everything that has happened so far."""
        before = {worker.id: worker.heartbeats for worker in self.workers(lane)}
        wait_for(lambda: all(one.heartbeats >= before.get(one.id, 0) + count for one in self.workers(lane)))

    def wait_until_dropped(self, lane, jobs_left):
        """Until the lane has dropped its other jobs, and the work that they had started."""
        wait_for(lambda: sum(worker.jobs for worker in self.workers(lane)) == jobs_left)
        self.wait_for_heartbeat(lane, count=4)

    def counter(self, lane, name):
        self.wait_for_heartbeat(lane)
        return sum(worker.counters.get(name, 0) for worker in self.workers(lane))

    def tasks_being_opened(self):
        """How many jobs in the queue server are for an opened task."""
        redis = self.pool.redis
        stored = filter(None, (redis.hget(key, "data") for key in redis.keys("rq:job:*")))
        jobs = (json.loads(zlib.decompress(data)) for data in stored)
        return sum(name == "Detect" and envelope["urgency"] == Urgency.NOW for name, _, (envelope,), _ in jobs)

    def version_for(self, label_config):
        return self.http.post("/setup", json={"schema": label_config}).json()["model_version"]

    def another_front(self, *arguments, **variables):
        """`samdino serve` on the same pool."""
        queue = {"REDIS_URL": self.variables.get("REDIS_URL") or local_queue_url(self.port)}
        shared = {name: value for name, value in self.variables.items() if name != "SAMDINO_PORT"}
        return Backend(*arguments, command="serve", **(shared | queue | variables))

    def post(self, body):
        return self.http.post("/predict", json=body)

    def results(self, body):
        response = self.post(body)
        assert response.status_code == 200, response.text
        return response.json()["results"][0]["result"]

    def run(self, *arguments, **variables):
        return samdino(*arguments, **(self.variables | variables))

    def run_here(self, *arguments, **variables):
        return samdino_here(*arguments, **(self.variables | variables))

    def start(self, *arguments, **variables):
        return Process([*SAMDINO, *arguments], **(self.variables | variables))


class RedisServer:
    """Debian's, on loopback, with nothing saved."""

    def __init__(self):
        self._program = need(shutil.which("redis-server"), "redis-server")
        self._port = free_port()
        self.url = f"redis://:queue-secret@127.0.0.1:{self._port}"
        self.start()

    def start(self):
        options = ["--port", self._port, "--bind", "127.0.0.1", "--save", "", "--requirepass", "queue-secret"]
        self.process = Process([self._program, *options]).wait_for_log("Ready to accept", 30)

    @contextmanager
    def down(self):
        self.process.stop(signal.SIGKILL)
        try:
            yield
        finally:
            self.start()

    def restart(self):
        with self.down():
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stop()
