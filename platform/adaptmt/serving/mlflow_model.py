"""A package as an MLflow model, which carries adaptmt's code and pickles nothing."""

import math
import os
import tempfile
import time
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from itertools import batched
from pathlib import Path
from threading import Lock
from typing import Any, TextIO

from mlflow import pyfunc
from mlflow.environment_variables import MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT as TIMEOUT
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema

from adaptmt.errors import AdaptmtError, require
from adaptmt.serving.exporting import write_folder
from adaptmt.serving.loaded import Loaded
from adaptmt.serving.mlflow_inputs import CsvRows, lines_in
from adaptmt.serving.package import IN_MLFLOW, Package
from adaptmt.serving.server.limits import MAX_SEGMENTS, SHORT_CHARACTERS
from adaptmt.storage.location import Location
from adaptmt.tracking import server
from adaptmt.tracking.runs import MlflowRuns

CHUNK_LINES, DEFAULT_SECONDS = 256, 3600
PARAMS = {"beam": "long", "sample": "boolean", "seed": "long"}
PARAMS |= dict.fromkeys(("length_penalty", "max_length_ratio", "temperature"), "double")
# What translating imports. adaptmt itself is on no index, so it must not be asked for by name.
NEEDED = (
    *("babel", "filelock", "langcodes", "mlflow", "numpy", "regex", "sacremoses", "safetensors"),
    *("sentencepiece", "sentencex", "torch", "transformers", "unicode-rbnf", "webencodings"),
)


def write_model(package: Package, folder: Path) -> None:
    names = [*NEEDED, *(packages_distributions().get("faiss", []) if package.datastores else [])]
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=folder.name) as work:
        exported = Path(work) / IN_MLFLOW.name
        write_folder(package, exported, for_transformers=False)
        pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=exported,
            code_paths=[str(files("adaptmt"))],
            signature=_signature(package),
            input_example=["A line to translate."],
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in names],
        )


def _signature(package: Package) -> ModelSignature:
    """It has no inputs, because MLflow would silently drop whatever a schema of them lacks."""
    defaults = vars(package.decode) | {"seed": package.seed}
    params = [ParamSpec(name, kind, defaults[name]) for name, kind in PARAMS.items()]
    return ModelSignature(None, Schema([ColSpec(DataType.string)]), ParamSchema(params))


def register(folder: Path, name: str, output: Location) -> str:
    """Register a model in the team's MLflow or else in the output's, and return its URI."""
    runs = MlflowRuns(output)
    try:
        try:
            runs.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        run = runs.client.create_run(runs.experiment, run_name=f"export of {name}").info
        runs.client.log_artifacts(run.run_id, str(folder), "model")
        runs.client.set_terminated(run.run_id)
        made = runs.client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id)
    except MlflowException as error:
        cause = server.cause_of(error)
        raise AdaptmtError(
            f"{folder} is written, but MLflow did not register it: {cause}"
        ) from None
    return f"models:/{name}/{made.version}"


class _Served:
    def __init__(self, loaded: Loaded, seconds: float) -> None:
        self._loaded, self._seconds = loaded, seconds
        self._long_turn = Lock()  # long requests leave one of the model's two turns to short ones

    def predict(self, given: Any, params: dict[str, Any] | None = None) -> list[str]:
        try:
            lines, loaded = lines_in(given), self._loaded.with_settings(**params or {})
            most = f"a request takes at most {MAX_SEGMENTS:,} lines."
            require(len(lines) <= MAX_SEGMENTS, most)
            if sum(len(str(each)) for each in lines) <= SHORT_CHARACTERS:
                return loaded.translate(lines)
            return self._in_chunks(loaded, lines)
        except AdaptmtError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _in_chunks(self, loaded: Loaded, lines: list[Any]) -> list[str]:
        """MLflow answers 504 when its time is up, but would let the work go on."""
        deadline, found = time.monotonic() + self._seconds, list[str]()
        for chunk in batched(lines, CHUNK_LINES, strict=False):
            with self._long_turn:
                require(time.monotonic() < deadline, "the request has outlived its time limit.")
                found += loaded.translate(chunk, len(found) + 1)
        return found


def _load_pyfunc(path: str) -> _Served:
    """MLflow looks for this name."""
    is_served = scoring_server._SERVER_MODEL_PATH in os.environ
    seconds = _adjust_the_server() if is_served else math.inf
    return _Served(Loaded(Package.open(Path(path)), calls_at_once=2), seconds)


def _adjust_the_server() -> float:
    """Mend what MLflow's server does before a model sees a request. Return its time limit."""

    def read_csv(csv_input: TextIO, schema: object = None) -> CsvRows:
        try:
            return CsvRows.read(csv_input)
        except AdaptmtError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    scoring_server.parse_csv_input = read_csv
    if TIMEOUT.get() == TIMEOUT.default:  # a minute, which a few pages take
        TIMEOUT.set(DEFAULT_SECONDS)
    return float(TIMEOUT.get())
