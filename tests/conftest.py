import os
import signal
from functools import partial

import pytest
from hypothesis import settings

from tests.support.editor import Editor, chromium
from tests.support.label_studio import EXECUTABLE, LabelStudio, copy_database, empty_database
from tests.support.media_server import MediaServer
from tests.support.processes import Backend, samdino_here
from tests.support.stand_ins import StandInBackend

# Started in the background, pytest ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Otherwise each of the many processes that tests start would compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

if "PYTEST_XDIST_WORKER" in os.environ:
    # The test processes fill the cores between them. Threads that wait for each other would only waste those.
    os.environ["OMP_NUM_THREADS"] = "1"

_LONG_FILES = ("test_segmenters", "test_tracker", "test_installing", "test_up", "test_tuned_modules")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run a file stays in one process, and so do all the tests that share the real models."""
    for item in items:
        group = "real" if "real_backend" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
    # The longest go first, so that no process is left with one of them at the end.
    items.sort(key=lambda item: "real_backend" not in item.fixturenames and item.path.stem not in _LONG_FILES)


@pytest.fixture
def media():
    with MediaServer() as server:
        yield server


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    root, data_dir = tmp_path_factory.mktemp("local-files"), tmp_path_factory.mktemp("label-studio") / "data"
    copy_database(empty_database(), data_dir)
    with LabelStudio(data_dir, LOCAL_FILES_SERVING_ENABLED="true", LOCAL_FILES_DOCUMENT_ROOT=root) as server:
        server.document_root, server.token = root, server.personal_token()
        yield server


@pytest.fixture
def another_label_studio(label_studio, tmp_path):
    """Starts one with other settings, on a copy of the first one's database."""

    def start(**variables):
        if not (copy := tmp_path / "copy").exists():
            copy_database(label_studio.data_dir, copy)
        return LabelStudio(copy, **variables)

    return start


@pytest.fixture(scope="session")
def real_backend(request):
    """`samdino up` with real weights. It looks ahead to no task, which would only cost time here."""
    variables = {}
    if EXECUTABLE.exists():
        studio = request.getfixturevalue("label_studio")
        variables = {"LABEL_STUDIO_URL": studio.url, "LABEL_STUDIO_API_KEY": studio.token}
    with Backend("--lookahead", "0", LOG_LEVEL="DEBUG", **variables) as process:
        yield process


@pytest.fixture(scope="session")
def backend():
    """`samdino up` with stand-in models and no Label Studio."""
    with StandInBackend(LOG_LEVEL="DEBUG", RECHECK_AFTER_S=3600, NOTE_CODECS=1) as process:
        yield process


@pytest.fixture(scope="session")
def connected(label_studio):
    """`samdino up` with stand-in models and a personal access token."""
    variables = {"LABEL_STUDIO_URL": label_studio.url, "LABEL_STUDIO_API_KEY": label_studio.token}
    with StandInBackend(LOG_LEVEL="DEBUG", **variables) as process:
        yield process


@pytest.fixture
def command(label_studio):
    return partial(samdino_here, **label_studio.variables)


@pytest.fixture(scope="session")
def browser():
    with chromium() as instance:
        yield instance


@pytest.fixture(scope="session")
def logged_in(browser, label_studio):
    return Editor(browser, label_studio.url)


@pytest.fixture
def editor(logged_in):
    yield logged_in
    logged_in.start_afresh()
