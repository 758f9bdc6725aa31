"""What `adaptmt doctor` checks on each node."""

import os
import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from adaptmt.decoding.load_check import checked_translator
from adaptmt.decoding.precision import (
    DecodePrecision,
    default_device,
    in_floats,
    native_precisions,
)
from adaptmt.errors import AdaptmtError, require
from adaptmt.executors.devices import why_no_gpu
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.approximate import load_faiss
from adaptmt.storage.location import Location
from adaptmt.storage.node_cache import cache, shown
from adaptmt.storage.paths import nearest_folder

LIBRARIES = "torch", "transformers", "ray", "numpy", "mlflow"
LEAST_FREE_GB = 5
NAMES = {torch.int8: "int8", torch.bfloat16: "bf16", torch.float32: "fp32"}


class Finding(NamedTuple):
    check: str
    is_good: bool
    text: str  # of a failure, with what to do


def finding(check: str, work: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, work())
    except (AdaptmtError, OSError) as error:
        return Finding(check, False, shown(error))


def versions() -> dict[str, str]:
    found = {name: version(name).partition("+")[0] for name in LIBRARIES}
    return {"Python": platform.python_version()} | found


def disk(path: Path) -> str:
    folder = nearest_folder(path)
    require(os.access(folder, os.W_OK), f"{folder} is read-only for this user. Change its rights.")
    free = shutil.disk_usage(folder).free / 1e9
    require(free >= LEAST_FREE_GB, f"only {free:.1f} GB are free in {folder}. Make room.")
    return f"{free:,.0f} GB free in {folder}"


@dataclass(frozen=True)
class NodeCheck:
    drivers_versions: dict[str, str]
    probe: Location | None  # a file that the driver has put into the output
    model: tuple[ModelSource, str, str] | None  # with its direction
    precision: DecodePrecision
    may_use_gpus: bool

    def __call__(self, gpus: float) -> list[Finding]:
        """`gpus` is the number that Ray counts on this node."""
        if not self.may_use_gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return [finding(*each) for each in self._checks(gpus * self.may_use_gpus)]

    def _checks(self, gpus: float) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "versions", self._versions
        yield "device", lambda: _device(gpus)
        yield "FAISS", _faiss
        yield "cache", lambda: disk(cache())
        if self.probe:
            yield "output", self._output
        yield "model" if self.model else "precision", self._model

    def _versions(self) -> str:
        for name, own in (found := versions()).items():
            require(
                own == self.drivers_versions[name],
                f"{name} is {own} here, and {self.drivers_versions[name]} on the driver. Install "
                "both from constraints.txt.",
            )
        return ", ".join(map(" ".join, found.items()))

    def _output(self) -> str:
        assert self.probe
        folder = self.probe.at(self.probe.path.parent)
        advice = "Mount it at that path, or use S3."
        if folder.is_remote:
            advice = "Give it the driver's AWS_ENDPOINT_URL, and credentials or a role."
        require(self.probe.is_stored(), f"this node does not see {folder}. {advice}")
        return f"sees {folder}" if folder.is_remote else disk(folder.path)

    def _model(self) -> str:
        """A model's check at first use may choose more digits than the device's fastest."""
        device = default_device()
        decoding: str = native_precisions(device)[0] if self.precision == "auto" else self.precision
        named = ""
        if self.model:
            model, is_automatic = Model(*self.model), self.precision == "auto"
            decoding = NAMES[checked_translator(model, self.precision, is_automatic).dtype]
            named = f"{model.source.name} "
        return f"{named}decodes in {decoding}, and trains in {in_floats('auto', device)}"


def _device(gpus: float) -> str:
    cores = f"{os.process_cpu_count()} cores of {torch.cpu.get_capabilities().get('cpu_name')}"
    if not torch.cuda.is_available():
        require(not (gpus or torch.cuda.device_count()), why_no_gpu())
        return cores
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise AdaptmtError(f"the GPU fails: {cause}. Install a torch that supports it.") from None
    free = torch.cuda.mem_get_info()[0] / 1e9
    return (
        f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, {free:.0f} GB free; {cores}"
    )


def _faiss() -> str:
    faiss, keys = load_faiss(), np.eye(4, dtype=np.float32)
    nearest = faiss.knn(keys, keys, 1)[1].flatten().tolist()
    require(nearest == [0, 1, 2, 3], "FAISS finds wrong neighbours. Install it again.")
    return f"{faiss.__version__}, for {'GPUs' if faiss.get_num_gpus() else 'the CPU'}"
