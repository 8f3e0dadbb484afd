import pytest

from tests.support.processes import SAM


@pytest.fixture(scope="session")
def loader(tmp_path_factory):
    from model_adapters.loading import Loader

    return Loader("test", tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.support.reference import write_checkpoint

    return write_checkpoint(SAM, tmp_path_factory.mktemp("weights") / "fine-tuned.pt")


@pytest.fixture(scope="session")
def random_dino(tmp_path_factory):
    from tests.support.random_dino import write_random_dino

    return write_random_dino(tmp_path_factory.mktemp("weights") / "random-dino")
