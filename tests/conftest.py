import os

import pytest
from filelock import FileLock
from hypothesis import settings

from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data
from skysift.runtime import Detector
from tests.helpers import write_set

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")


@pytest.fixture(scope="session")
def made(tmp_path_factory, worker_id):
    """The path of something that one worker makes, and all of them share."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def made(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                make(root / name)
        return root / name

    return made


@pytest.fixture(scope="session")
def images(made):
    return made("train", lambda path: write_set(path, range(12)))


@pytest.fixture(scope="session")
def unseen(made):
    return made("unseen", lambda path: write_set(path, range(100, 106)))


@pytest.fixture(scope="session")
def store(made, images):
    return made("store", lambda path: ingest(Data.of(images), path))


@pytest.fixture(scope="session")
def model(made, store, worker_id, request):
    from skysift.pipelines.train import Recipe, train

    if worker_id == "gw1":  # rather than wait for the first worker
        request.getfixturevalue("paper_model")
    recipe = Recipe(effort=0.2)
    return made("model", lambda path: train(Data.of(store), path, recipe, report=f"{path}.html"))


@pytest.fixture(scope="session")
def paper_model(made, store):
    from skysift.pipelines.train import Recipe, train

    recipe = Recipe(preset="paper", effort=0.08, negatives="random")
    return made("paper", lambda path: train(Data.of(store), path, recipe))


@pytest.fixture(scope="session", params=["model", "paper_model"])
def either_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def detector(model):
    return Detector.load(model, "cpu")
