"""The data that the experiments read, and the outputs in which their jobs run."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import adaptmt
from adaptmt.api import Results
from adaptmt.data.lines import lines_of
from adaptmt.data.user_file import UserFile
from adaptmt.evaluation.bootstrap import SIGNIFICANT
from adaptmt.runs.outcomes import Outcome, Resampler, outcomes_in
from adaptmt.storage.files import copy_file, write_lines
from adaptmt.storage.location import locate

JOBS = Path(__file__).parents[1] / "jobs"
LANGUAGES, SAMPLE_SEED = ("en", "de"), 1
FIVE_DOMAINS = ["medical", "koran", "law", "it", "subtitles"]


@dataclass(frozen=True)
class Finished:
    """A job's rows, with the one significance test between any two of its methods."""

    results: Results

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        return {each.method: each for each in outcomes_in(self.results.scores)}

    def measure(self, method: str, name: str, domain: str | None = None) -> dict[str, Any] | None:
        wanted = method, name, domain
        rows = self.results.summary
        return next((x for x in rows if (x["method"], x["measure"], x["domain"]) == wanted), None)

    def bleu(self, method: str, domains: Iterable[str | None]) -> list[float | None]:
        """None stands for the mean over the domains."""
        rows = (self.measure(method, "bleu", each) for each in domains)
        return [each and each["mean"] for each in rows]

    def marked(self, method: str, domains: Iterable[str | None]) -> list[str | None]:
        """Return the BLEU scores, with a dagger where they differ from the job's baseline."""
        rows = (self.measure(method, "bleu", each) for each in domains)
        return [x and f"{x['mean']:.1f}" + " †" * ((x["p_value"] or 1) < SIGNIFICANT) for x in rows]

    def marked_rows(self, domains: list[str]) -> list[list[str | None]]:
        """Return each method's name and its marked scores."""
        return [[method, *self.marked(method, domains)] for method in self.outcomes]

    def folder(self, method: str, domain: str, kind: str) -> Path:
        """Return the `model` or the `datastore` that was scored on a domain."""
        rows = self.outcomes[method].kept
        return self.results.output / next(x[kind] for x in rows if x["domain"] == domain)

    def p_value(self, ours: str, theirs: str) -> float | None:
        if ours == theirs:
            return None
        return self._resampler.p_value(self.outcomes[ours], self.outcomes[theirs])

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(locate(self.results.output))


@dataclass(frozen=True)
class Workspace:
    data: Path
    output: Path
    seeds: int
    model: str = "google-t5/t5-small"
    reverse_model: str = "google/flan-t5-base"
    decoder_only: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of every job

    def run(self, job: str, output: str, keys: Mapping[str, Any]) -> Finished:
        own = {"model": self.model, "seeds": [*range(self.seeds)], "output": self.output / output}
        return Finished(adaptmt.run(JOBS / f"{job}.yaml", {**own, **keys, **self.overrides}))

    def train(self, pairs: int, keys: Mapping[str, Any]) -> Finished:
        """Jobs with as many pairs share an output, and so the stages that they have in common."""
        data = {"data": self.sample(pairs), "eval.stages": "last"}
        return self.run("scd", f"{pairs}-pairs", {**data, **keys})

    def retrieve(self, output: str, keys: Mapping[str, Any]) -> Finished:
        """These jobs have one seed, since a datastore of given pairs does not depend on it."""
        own = {"data": self.data / "domains", "reverse_model": self.reverse_model, "seeds": [0]}
        return self.run("iter_knn", output, {**own, **keys})

    def sample(self, pairs: int, has_dev: bool = True) -> Path:
        """Copy the domains with fewer training pairs. A smaller sample is part of a larger one."""
        folder = self.output / "samples" / (f"{pairs}" if has_dev else f"{pairs}-without-dev")
        for file in (x for y in LANGUAGES for x in self.data.glob(f"domains/*/*.{y}")):
            copy = folder / file.parent.name / file.name
            if file.stem == "train":
                random.Random(SAMPLE_SEED).shuffle(lines := list(lines_of(UserFile(file))))
                write_lines(copy, lines[:pairs])
            elif has_dev or file.stem != "dev":
                copy_file(file, copy)
        return folder
