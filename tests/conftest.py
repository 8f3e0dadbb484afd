import shutil
import signal
from functools import partial

import pytest
from hypothesis import settings

from tests.support.editor import Editor, chromium
from tests.support.label_studio import EXECUTABLE, LabelStudio
from tests.support.media_server import MediaServer
from tests.support.processes import Backend, need, samdino_here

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


@pytest.fixture(scope="session", autouse=True)
def starting_label_studio(request, tmp_path_factory):
    """Its database takes half a minute to make, so that is done beside the first tests if any test needs it."""
    if not any("label_studio" in test.fixturenames for test in request.session.items) or not EXECUTABLE.exists():
        yield None
        return
    root = tmp_path_factory.mktemp("local-files")
    variables = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": root}
    with LabelStudio(tmp_path_factory.mktemp("label-studio"), wait=False, **variables) as server:
        server.document_root = root
        yield server


@pytest.fixture(scope="session")
def label_studio(starting_label_studio):
    server = need(starting_label_studio, "Label Studio (.venv-label-studio)").wait_until_up()
    server.token = server.personal_token()
    return server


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
    return partial(samdino_here, **label_studio.variables)


@pytest.fixture(scope="module")
def browser():
    with chromium() as instance:
        yield instance


@pytest.fixture
def editor(browser, label_studio):
    instance = Editor(browser, label_studio.url)
    yield instance
    instance.context.close()
