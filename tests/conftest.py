import os

import pytest
from hypothesis import settings

from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data
from skysift.runtime import Detector
from tests.helpers import write_set

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="session")
def images(root):
    return write_set(root / "train", range(12))


@pytest.fixture(scope="session")
def unseen(root):
    return write_set(root / "unseen", range(100, 106))


@pytest.fixture(scope="session")
def store(root, images):
    ingest(Data.of(images), root / "store")
    return root / "store"


@pytest.fixture(scope="session")
def model(root, store):
    from skysift.pipelines.train import Recipe, train

    train(Data.of(store), root / "model", Recipe(effort=0.2), report=root / "model.html")
    return root / "model"


@pytest.fixture(scope="session")
def paper_model(root, store):
    from skysift.pipelines.train import Recipe, train

    train(Data.of(store), root / "paper", Recipe(preset="paper", effort=0.08, negatives="random"))
    return root / "paper"


@pytest.fixture(scope="session", params=["model", "paper_model"])
def either_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def detector(model):
    return Detector.load(model, "cpu")
