"""The GPU tests load this too, so what only the other tests need is imported by its fixture."""

import functools
import gc
import importlib.util
import os
import shutil
import uuid

import filelock
import hypothesis
import pytest

# Before anything imports the libraries that read them.
for name in list(os.environ):
    if name.startswith(("ADAPTMT_", "AWS_", "MLFLOW_", "RAY_ADDRESS")):
        del os.environ[name]
os.environ.update(
    HF_HUB_OFFLINE="1",
    OMP_WAIT_POLICY="passive",  # or the threads of two test files spin against each other
    RAY_idle_worker_killing_time_threshold_ms="600000",  # each start of a worker costs seconds
    AWS_ENDPOINT_URL="http://127.0.0.1:1",  # until a test starts a server
    AWS_ACCESS_KEY_ID="tester",
    AWS_SECRET_ACCESS_KEY="an-s3-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)

import torch  # noqa: E402

import adaptmt.tracking  # noqa: E402, F401  (turns MLflow's telemetry off)
import tiny_decoders  # noqa: E402
import tiny_models  # noqa: E402
from adaptmt.decoding.translator import Translator  # noqa: E402
from adaptmt.models.model import Model  # noqa: E402
from adaptmt.models.source import ModelSource  # noqa: E402
from adaptmt.storage.location import locate  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(100_000)  # or a twentieth of the time goes on looking for garbage

SLOWEST_FILES = {"test_cluster", "test_jobs_on_ray", "test_sweep_on_ray", "test_sweeps"}


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no core is idle at the end."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["ADAPTMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _copied_databases(tmp_path_factory):
    """MLflow takes seconds to create one, so jobs in this process get copies of the first."""
    if not importlib.util.find_spec("mlflow"):
        return
    from adaptmt.tracking import runs

    create, first = runs.create_database, tmp_path_factory.mktemp("mlflow") / "empty.db"

    def copy(file):
        if not first.exists():
            create(first)
        shutil.copyfile(first, file)

    runs.create_database = copy


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives the folder of a name, which the first of pytest's processes to need it fills."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "models"

    def folder(name, build):
        with filelock.FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                (shared / name).mkdir()
                build(shared / name)
                done.touch()
        return shared / name

    return folder


@pytest.fixture(scope="session")
def model_folder(built_once):
    def folder(family):
        kind = tiny_decoders if family in tiny_decoders.KINDS else tiny_models
        return built_once(family, functools.partial(kind.build, family))

    return folder


@pytest.fixture(scope="module")
def toy(toy_model):
    return Translator(Model(ModelSource.find(str(toy_model)), "en", "de"), "fp32")


@pytest.fixture(scope="session")
def toy_model(built_once):
    import toy_language

    return built_once("toy", toy_language.build)


@pytest.fixture(scope="session")
def load_model(model_folder):
    def load(family, src="en", tgt="de"):
        return Model(ModelSource.find(str(model_folder(family))), src, tgt)

    return load


@pytest.fixture(params=tiny_models.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    import boto3

    import services

    with services.s3(tmp_path_factory.mktemp("s3")) as url:
        os.environ["AWS_ENDPOINT_URL"] = url
        yield boto3.client("s3")


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    """The URI of a new one, with an empty cache on this side."""
    name = f"lab-{uuid.uuid4().hex[:8]}"
    s3.create_bucket(Bucket=name)
    monkeypatch.setenv("ADAPTMT_CACHE", str(tmp_path / "cache"))
    return f"s3://{name}"


@pytest.fixture(params=["folder", "s3"])
def output(request, tmp_path):
    top = tmp_path if request.param == "folder" else request.getfixturevalue("bucket")
    return locate(f"{top}/my output")


@pytest.fixture
def without_ray(monkeypatch):
    """Commands do their steps in this process."""
    import in_process

    monkeypatch.setattr("adaptmt.cli.workers.Workers._launch", lambda _: in_process.Executor())


@pytest.fixture(scope="module")
def unchecked():
    """Most of a tiny model's outputs fail a check, and would not be learnt from or stored."""

    def passing(_, found, silent):
        return {text: each._replace(is_cut=False) for text, each in found.items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adaptmt.translation.protecting.SentenceTranslator._checked", passing)
        yield


@pytest.fixture(scope="session")
def t5(load_model):
    return Translator(load_model("t5"), "fp32")
