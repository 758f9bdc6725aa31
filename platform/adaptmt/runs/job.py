"""The keys of a job file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    create_model,
    field_validator,
)

from adaptmt.data.domain import SAMPLE, KeepOut
from adaptmt.data.user_file import codec_named
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require, require_positive
from adaptmt.evaluation.scores import MetricName
from adaptmt.methods.method import Method
from adaptmt.methods.registry import METHODS, SECTIONS, method_named
from adaptmt.methods.shared.knn_settings import KnnSettings
from adaptmt.storage.location import Location, locate
from adaptmt.training.settings import LoraSettings, TrainSection


def _location(value: object) -> Location:
    if not isinstance(value, str | Path | Location):
        raise ValueError(f"a path or an s3:// URI is needed, not {value!r}")
    return locate(value)


LocationField = Annotated[Location, PlainValidator(_location), PlainSerializer(str)]
Split = Literal["dev", "test"]
DIRECTION = re.compile(r"([\w-]+)>(?!\1$)(\*|[\w-]+)|\*>[\w-]+")
MAX_SEEDS = 100


@dataclass(frozen=True)
class EvalSettings:
    limit: int | None = None
    splits: tuple[Split, ...] = ("test",)
    stages: Literal["all", "last"] = "all"
    metrics: tuple[MetricName, ...] = ()  # beside BLEU and chrF
    baseline: str | None = None  # None is finetune or base, if the job has either
    halve_dev: bool = False  # one half for methods to learn from, and the other to be scored on
    keep_out: KeepOut = "similar"  # what of dev and test no method may learn from

    def __post_init__(self) -> None:
        require_positive(self, "limit")
        require(0 < len(self.splits) == len(set(self.splits)), "splits takes dev, test or both")


@dataclass(frozen=True)
class Resources:
    workers: int | None = None  # None follows the cluster
    device: Literal["auto", "cpu", "gpu"] = "auto"

    def __post_init__(self) -> None:
        require_positive(self, "workers")


_fields: dict[str, Any] = {key: (kind, kind()) for key, kind in SECTIONS.items()}
_MethodSections: Any = create_model("_MethodSections", **_fields)


class Job(_MethodSections, BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    model: str
    reverse_model: str | None = None  # None uses `model` in both directions
    prompt: str | None = None  # for a decoder-only model
    src: str
    tgt: str
    data: LocationField = Location(SAMPLE)
    encoding: str | dict[str, str] | None = None  # of all data files, or by domain
    drafts: bool = False  # whether unfinished translations count as pairs
    domains: list[str] | None = None
    languages: dict[str, list[str]] = {}  # the directions of domains that have their own
    general: LocationField | None = None
    glossary: LocationField | None = None  # for the job's own direction
    continues: LocationField | None = None
    known: list[str] | None = None
    methods: list[str]
    variants: dict[str, Job] = {}  # each is this job with one method and other settings
    orders: list[list[str]] | int | Literal["all"] | None = None
    output: LocationField
    seed: int = 0
    seeds: Annotated[list[int], Field(max_length=MAX_SEEDS)] | None = None
    train: TrainSection = TrainSection()
    lora: LoraSettings = LoraSettings()
    decode: DecodeSettings = DecodeSettings()
    eval: EvalSettings = EvalSettings()
    resources: Resources = Resources()
    custom: dict[str, Any] = {}  # the settings of a user's own methods

    # A user's file is read once, so that editing it does not disturb a running job.
    _loaded: dict[str, type[Method]] = {}

    def model_post_init(self, context: Any) -> None:
        self._loaded = {each: method_named(each) for each in self.methods}

    def _method(self, written: str) -> type[Method]:
        return self._loaded.get(written) or METHODS[written]

    @property
    def method(self) -> type[Method]:
        """The one method of a job that `by_method` gave."""
        (name,) = self.methods
        return self._method(name)

    @property
    def titles(self) -> list[str]:
        """The names under which its methods and variants are reported."""
        return [*(self._method(each).name for each in self.methods), *self.variants]

    @property
    def trained_first(self) -> type[Method] | None:
        """The method on whose last model this job's method builds its datastores."""
        return METHODS[self.knn.after] if self.method.retrieves and self.knn.after else None

    @property
    def learns_from_dev(self) -> bool:
        return any(x.learns_from_dev(self) for x in (self.method, self.trained_first) if x)

    @property
    def baseline(self) -> str | None:
        """The method that the others are tested against."""
        usual = (name for name in ("finetune", "base") if name in self.methods)
        return self.eval.baseline or next(usual, None)

    def section[Settings](self, kind: type[Settings]) -> Settings:
        return next(getattr(self, key) for key, each in SECTIONS.items() if each is kind)

    def by_method(self) -> list[tuple[str, Job]]:
        """Return a job for each method or variant, under its name, and for each seed."""
        jobs = {
            self._method(x).name: self.model_copy(update={"methods": [x]}) for x in self.methods
        }
        return [
            (name, job.model_copy(update={"seed": seed, "variants": {}}))
            for name, job in [*jobs.items(), *self.variants.items()]
            for seed in self.seeds or [self.seed]
        ]

    @field_validator("knn", check_fields=False)
    @classmethod
    def _after(cls, knn: KnnSettings) -> KnnSettings:
        names = [name for name, each in METHODS.items() if each.is_sequential]
        require(knn.after in (None, *names), f"after must be one of {', '.join(names)}")
        return knn

    @field_validator("methods")
    @classmethod
    def _methods(cls, methods: list[str]) -> list[str]:
        cls._distinct([method_named(each).name for each in methods])
        return [str(Path(x).expanduser().absolute()) if x.endswith(".py") else x for x in methods]

    @field_validator("known")
    @classmethod
    def _not_empty(cls, known: list[str] | None) -> list[str] | None:
        """A domain that has been learnt again is there twice."""
        require(known != [], "needs at least one item")
        return known

    @field_validator("domains", "seeds")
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
