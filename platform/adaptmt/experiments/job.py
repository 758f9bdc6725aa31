"""The keys of a job file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from adaptmt.continual.settings import ScdSettings, TrainSettings
from adaptmt.corpus.domain import SAMPLE
from adaptmt.decoding.search import DecodeSettings
from adaptmt.errors import require, require_positive
from adaptmt.knn.fitting import FitSettings

Method = Literal["base", "finetune", "scd", "bt-knn", "iter-knn", "parallel-knn"]
Split = Literal["dev", "test"]
CONTINUAL_METHODS = ("finetune", "scd")
BACK_TRANSLATING_METHODS = ("bt-knn", "iter-knn")
MAX_ROUNDS = 50


@dataclass(frozen=True)
class EvalSettings:
    limit: int | None = None
    splits: tuple[Split, ...] = ("test",)

    def __post_init__(self) -> None:
        require_positive(self, "limit")
        require(0 < len(self.splits) == len(set(self.splits)), "splits takes dev, test or both")


@dataclass(frozen=True)
class KnnSettings(FitSettings):
    lambda_: Annotated[float | None, Field(alias="lambda")] = None
    rounds: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.rounds <= MAX_ROUNDS, f"rounds must be from 1 to {MAX_ROUNDS}")

    @property
    def fit(self) -> FitSettings:
        """Without `rounds`, so that asking for more of them renames no earlier round."""
        return FitSettings(self.k, self.tau, self.lambda_, self.candidates, self.dev_limit)


@dataclass(frozen=True)
class Resources:
    workers: int | None = None  # None follows the cluster
    device: Literal["auto", "cpu", "gpu"] = "auto"

    def __post_init__(self) -> None:
        require_positive(self, "workers")


class Job(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    model: str
    reverse_model: str | None = None  # None uses `model` in both directions
    src: str
    tgt: str
    data: Path = SAMPLE
    domains: list[str] | None = None
    methods: list[Method]
    orders: list[list[str]] | int | Literal["all"] | None = None
    output: Path
    seed: int = 0
    train: TrainSettings = TrainSettings()
    scd: ScdSettings = ScdSettings()
    knn: KnnSettings = KnnSettings()
    decode: DecodeSettings = DecodeSettings()
    eval: EvalSettings = EvalSettings()
    resources: Resources = Resources()

    @field_validator("data", "output")
    @classmethod
    def _expand_home(cls, path: Path) -> Path:
        return path.expanduser()

    @field_validator("domains", "methods")
    @classmethod
    def _distinct(cls, names: list[str] | None) -> list[str] | None:
        if names is not None:
            require(0 < len(names) == len(set(names)), "needs at least one name, and none twice")
        return names

    @model_validator(mode="after")
    def _workers_have_batches(self) -> "Job":
        workers, batches = self.resources.workers or 1, self.train.batches_per_step
        require(
            workers <= batches or not set(self.methods) & set(CONTINUAL_METHODS),
            f"resources.workers is {workers}, but a training step has only {batches} batches to "
            "share out. Raise train.batches_per_step, or use fewer workers",
        )
        return self
