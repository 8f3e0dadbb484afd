import shutil
import signal
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from backend.cli.main import app
from backend.errors import SamdinoError
from backend.projects.bulk import in_background
from tests.support.editor import Editor, chromium
from tests.support.label_studio import LabelStudio
from tests.support.media_server import MediaServer
from tests.support.processes import Backend

# Started in the background, pytest ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture
def media():
    with MediaServer() as server:
        yield server


@pytest.fixture(scope="session")
def backend():
    """`samdino up` with real weights and no Label Studio."""
    with Backend(LOG_LEVEL="DEBUG") as process:
        yield process


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    root = tmp_path_factory.mktemp("local-files")
    variables = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": root}
    with LabelStudio(tmp_path_factory.mktemp("label-studio"), **variables) as server:
        server.document_root, server.token = root, server.personal_token()
        yield server


@pytest.fixture
def another_label_studio(label_studio, tmp_path):
    """Starts one with other settings, on a copy of the first one's database, since a new one takes long."""

    def start(**variables):
        if not (copy := tmp_path / "copy").exists():
            shutil.copytree(label_studio.data_dir, copy)
        return LabelStudio(copy, **variables)

    return start


@pytest.fixture(scope="session")
def connected(label_studio):
    """`samdino up` with real weights and a personal access token."""
    with Backend(
        LABEL_STUDIO_URL=label_studio.url, LABEL_STUDIO_API_KEY=label_studio.token, LOG_LEVEL="DEBUG"
    ) as process:
        yield process


@pytest.fixture
def command(label_studio):
    """Runs a command in this process, which saves a second on each. `error` is the message that it ends with."""

    def run(*arguments):
        # On a thread, because Playwright keeps an event loop running on this one.
        done = in_background(
            partial(CliRunner().invoke, app, list(map(str, arguments)), env=label_studio.variables)
        ).result()
        if not isinstance(done.exception, SamdinoError | None):
            raise AssertionError(done.output) from done.exception
        lines = {" ".join(line.split()) for line in done.output.splitlines()}
        return SimpleNamespace(output=done.output, lines=lines, error=str(done.exception or ""))

    return run


@pytest.fixture(scope="module")
def browser():
    with chromium() as instance:
        yield instance


@pytest.fixture
def editor(browser, label_studio):
    instance = Editor(browser, label_studio.url)
    yield instance
    instance.context.close()
