"""The keys of a job file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from adaptmt.data.domain import SAMPLE, KeepOut
from adaptmt.data.user_file import codec_named
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require, require_positive
from adaptmt.experiments.knn_settings import KnnSettings, SequentialMethod, UdaSettings
from adaptmt.storage.places import located, shown
from adaptmt.training.settings import (
    AdapterSettings,
    EwcSettings,
    JointSettings,
    L2Settings,
    LfrSettings,
    ScdPlusSettings,
    ScdSettings,
    TkdSettings,
    TrainSettings,
)

OneDomainMethod = Literal["scratch", "single", "adapter"]
BackTranslatingMethod = Literal["bt-knn", "iter-knn"]
MonolingualMethod = Literal["copy-knn", "uda-knn", BackTranslatingMethod]
Method = Literal[
    "base", OneDomainMethod, "joint", SequentialMethod, MonolingualMethod, "parallel-knn"
]
SEQUENTIAL_METHODS = get_args(SequentialMethod)
ORDERED_METHODS = ("joint", *SEQUENTIAL_METHODS)  # with an outcome for each order
ONE_DOMAIN_METHODS = get_args(OneDomainMethod)
BACK_TRANSLATING_METHODS = get_args(BackTranslatingMethod)
MONOLINGUAL_METHODS = get_args(MonolingualMethod)
Split = Literal["dev", "test"]
DIRECTION = re.compile(r"([\w-]+)>(?!\1$)(\*|[\w-]+)|\*>[\w-]+")
MAX_SEEDS = 100


@dataclass(frozen=True)
class EvalSettings:
    limit: int | None = None
    splits: tuple[Split, ...] = ("test",)
    stages: Literal["all", "last"] = "all"
    baseline: str | None = None  # None is finetune or base, if the job has either
    halve_dev: bool = False  # one half for methods to learn from, and the other to be scored on
    keep_out: KeepOut = "similar"  # what of dev and test no method may learn from

    def __post_init__(self) -> None:
        require_positive(self, "limit")
        require(0 < len(self.splits) == len(set(self.splits)), "splits takes dev, test or both")


@dataclass(frozen=True)
class ScdSection(ScdSettings):
    """With the keys that decide a stage's lessons, and so name it through those."""

    text: Literal["dev", "pool", "general"] = "dev"
    sentences: int | None = None
    negatives: Literal["new-domain", "batch"] = "new-domain"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "sentences")

    @property
    def loss(self) -> ScdSettings:
        return ScdSettings(self.alpha, self.beta, self.temperature, self.feature, self.replay_ratio)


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
    encoding: str | dict[str, str] | None = None  # of all data files, or by domain
    domains: list[str] | None = None
    languages: dict[str, list[str]] = {}  # the directions of domains that have their own
    general: Path | None = None
    continues: Path | None = None
    known: list[str] | None = None
    methods: list[Method]
    variants: dict[str, Job] = {}  # each is this job with one method and other settings
    orders: list[list[str]] | int | Literal["all"] | None = None
    output: Path
    seed: int = 0
    seeds: Annotated[list[int], Field(max_length=MAX_SEEDS)] | None = None
    train: TrainSettings = TrainSettings()
    joint: JointSettings = JointSettings()
    adapter: AdapterSettings = AdapterSettings()
    l2: L2Settings = L2Settings()
    ewc: EwcSettings = EwcSettings()
    tkd: TkdSettings = TkdSettings()
    lfr: LfrSettings = LfrSettings()
    scd: ScdSection = ScdSection()
    scd_plus: ScdPlusSettings = ScdPlusSettings()
    knn: KnnSettings = KnnSettings()
    uda: UdaSettings = UdaSettings()
    decode: DecodeSettings = DecodeSettings()
    eval: EvalSettings = EvalSettings()
    resources: Resources = Resources()

    @property
    def method(self) -> Method:
        """Of a job that `by_method` gave."""
        (method,) = self.methods
        return method

    def by_method(self) -> list[tuple[str, Job]]:
        """A job for each method or variant, under its name, and for each seed."""
        jobs = {name: self.model_copy(update={"methods": [name]}) for name in self.methods}
        return [
            (name, job.model_copy(update={"seed": seed, "variants": {}}))
            for name, job in [*jobs.items(), *self.variants.items()]
            for seed in self.seeds or [self.seed]
        ]

    @field_validator("data", "general", "continues", "output")
    @classmethod
    def _locate(cls, path: Path | None) -> Path | None:
        return path and located(path)

    @field_serializer("data", "general", "continues", "output", when_used="json-unless-none")
    def _as_given(self, path: Path) -> str:
        return shown(path)

    @field_validator("domains", "known", "methods", "seeds")
    @classmethod
    def _distinct(cls, items: list[object] | None) -> list[object] | None:
        if items is not None:
            require(0 < len(items) == len(set(items)), "needs at least one item, and none twice")
        return items

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | dict[str, str] | None) -> str | dict[str, str] | None:
        for each in encoding.values() if isinstance(encoding, dict) else filter(None, [encoding]):
            codec_named(each)
        return encoding

    @field_validator("languages")
    @classmethod
    def _directions(cls, languages: dict[str, list[str]]) -> dict[str, list[str]]:
        for name, directions in languages.items():
            require(
                bool(directions) and all(map(DIRECTION.fullmatch, directions)),
                f"the languages of {name} should be directions, such as [el>en, en>el]",
            )
        return languages
