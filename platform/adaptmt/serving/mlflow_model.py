"""A package as an MLflow model, which carries adaptmt's code and pickles nothing."""

import tempfile
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from pathlib import Path
from typing import Any

from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema

from adaptmt.errors import AdaptmtError
from adaptmt.serving.exporting import write_folder
from adaptmt.serving.loaded import Loaded
from adaptmt.serving.package import IN_MLFLOW, Package
from adaptmt.storage.location import Location
from adaptmt.tracking import server
from adaptmt.tracking.runs import MlflowRuns

MAX_REQUEST_LINES = 4096
# What translating imports. adaptmt itself is on no index, so it must not be asked for by name.
NEEDED = (
    *("babel", "filelock", "langcodes", "mlflow", "numpy", "regex", "sacremoses", "safetensors"),
    *("sentencepiece", "sentencex", "torch", "transformers", "unicode-rbnf", "webencodings"),
)


def write_model(package: Package, folder: Path) -> None:
    names = [*NEEDED, *(packages_distributions().get("faiss", []) if package.datastores else [])]
    lines = Schema([ColSpec(DataType.string)])
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=folder.name) as work:
        exported = Path(work) / IN_MLFLOW.name
        write_folder(package, exported, for_transformers=False)
        pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=exported,
            code_paths=[str(files("adaptmt"))],
            signature=ModelSignature(lines, lines),
            input_example=["A line to translate."],
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in names],
        )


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
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded

    def predict(self, table: Any, params: dict[str, Any] | None = None) -> list[str]:
        """The signature has made any input a table of one column."""
        try:
            if len(table) > MAX_REQUEST_LINES:
                raise AdaptmtError(f"a request takes at most {MAX_REQUEST_LINES:,} lines.")
            return self._loaded.translate(table.iloc[:, 0])
        except AdaptmtError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(path: str) -> _Served:
    """MLflow looks for this name."""
    return _Served(Loaded(Package.open(Path(path))))
