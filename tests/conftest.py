import functools
import os

import hypothesis
import pytest

# Before anything imports the libraries that read them.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_WAIT_POLICY"] = (
    "passive"  # or the threads of two test files spin against each other
)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(name, None)

import torch  # noqa: E402

import adaptmt.tracking  # noqa: E402, F401  (turns MLflow's telemetry off)
import tiny_models  # noqa: E402
from adaptmt.decoding.translator import Translator  # noqa: E402
from adaptmt.models.model import Model  # noqa: E402
from adaptmt.models.source import ModelSource  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    @functools.cache
    def folder(family):
        path = tmp_path_factory.mktemp(family)
        tiny_models.build(family, path)
        return path

    return folder


@pytest.fixture(scope="session")
def load_model(model_folder):
    def load(family, src="en", tgt="de"):
        return Model(ModelSource.find(str(model_folder(family))), src, tgt)

    return load


@pytest.fixture(params=tiny_models.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def t5(load_model):
    return Translator(load_model("t5"), "fp32")
