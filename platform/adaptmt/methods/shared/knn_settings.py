"""The section of a job that sets up the kNN methods."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require, require_positive
from adaptmt.retrieval.gate import MAX_K
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.retrieval.likelihood_search import FitSettings

MAX_ROUNDS = 50


@dataclass(frozen=True)
class KnnSettings:
    gate: bool | None = None  # None has a gate unless tau or lambda is set
    k: int | None = None
    tau: float | dict[str, float] | None = None  # one for all domains, or for those named
    lambda_: Annotated[float | None, Field(alias="lambda")] = None
    candidates: int = FitSettings.candidates
    dev_limit: int = FitSettings.dev_limit
    rounds: int = 3
    patience: int | None = 1  # None runs every round, and keeps the last
    in_rounds: Literal["same", "gate", "fitted"] | None = None  # None is same, outside a sweep
    accumulate: bool = True
    refine: bool = True
    beam: int | None = None  # for monolingual text. None follows `decode`
    data: Literal["half", "all"] = "half"
    share: float = 1.0
    after: str | None = None  # a method that learns domain after domain

    def __post_init__(self) -> None:
        require_positive(self, "k", "candidates", "dev_limit", "patience")
        taus = self.tau.values() if isinstance(self.tau, dict) else [self.tau]
        require(all(each is None or each > 0 for each in taus), "tau must be above 0")
        require((self.k or 0) <= MAX_K, f"k must be at most {MAX_K}, not {self.k}")
        require(0 <= (self.lambda_ or 0) < 1, "lambda must be from 0 to below 1")
        require(1 <= self.rounds <= MAX_ROUNDS, f"rounds must be from 1 to {MAX_ROUNDS}")
        require(0 < self.share <= 1, "share must be above 0 and at most 1")
        require(self.accumulate or self.refine, "refine and accumulate cannot both be off")
        require(
            not (self.gate and self._is_fixed), "gate sets its own weights: unset tau and lambda"
        )
        if self.beam is not None:
            DecodeSettings(self.beam)

    def weighing(self, domain: str) -> GateSettings | FitSettings:
        """Return only what decides a fit, so that asking for more rounds renames no earlier one."""
        if not self.is_gated:
            k = self.k or FitSettings.k
            tau = self.tau.get(domain) if isinstance(self.tau, dict) else self.tau
            return FitSettings(k, tau, self.lambda_, self.candidates, self.dev_limit)
        return GateSettings(self.k or GateSettings.k, self.dev_limit)

    def weighing_in_rounds(self, domain: str) -> GateSettings | FitSettings:
        """Return the same for the systems that back-translate, and by which rounds are compared."""
        if self.in_rounds == "gate":
            return GateSettings(dev_limit=self.dev_limit)
        if self.in_rounds == "fitted":
            return FitSettings(candidates=self.candidates, dev_limit=self.dev_limit)
        return self.weighing(domain)

    @property
    def is_gated(self) -> bool:
        return self.gate is not False and not self._is_fixed

    @property
    def _is_fixed(self) -> bool:
        return self.tau is not None or self.lambda_ is not None
