"""What the command line does, for Python. `adaptmt` itself has these names."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from adaptmt.errors import require
from adaptmt.storage.location import Location, locate
from adaptmt.storage.paths import exists

if TYPE_CHECKING:
    from adaptmt.serving.loaded import Loaded

AnyPath = str | os.PathLike[str]


class Results(NamedTuple):
    """The rows of results.jsonl, summary.jsonl and dropped.jsonl."""

    output: Path
    scores: list[dict[str, Any]]
    summary: list[dict[str, Any]]
    dropped: list[dict[str, Any]]


def load(
    model: AnyPath,
    src: str | None = None,
    tgt: str | None = None,
    datastores: Iterable[AnyPath] = (),
    *,
    glossary: AnyPath | None = None,
    prompt: str | None = None,
    method: str | None = None,
    order: Sequence[str] | None = None,
    stage: int | None = None,
    run_seed: int | None = None,
    job: str | None = None,
    **settings: Any,
) -> "Loaded":
    """Load a model, an export or an output's system, for `translate`, `review` and `explain`.

    `settings` are `seed` and a job's `decode` keys, such as `beam`.
    """
    from adaptmt.serving.choosing import Choice, chosen_package
    from adaptmt.serving.loaded import Loaded

    choice = Choice(method, order, stage, run_seed, job)
    return Loaded(chosen_package(model, src, tgt, datastores, glossary, prompt, choice, **settings))


def export(loaded: "Loaded", out: AnyPath, *, mlflow: bool = False, adapter: bool = False) -> None:
    """Write a loaded system as a Hugging Face folder, an MLflow model or a PEFT adapter."""
    from adaptmt.cli.export import export

    export(loaded.package, locate(out), Path(out), mlflow, None, adapter)


def run(job: AnyPath, overrides: Mapping[str, Any] | None = None, **keys: Any) -> Results:
    """Run a job file or continue it. Keys with a dot, such as `train.steps`, go in `overrides`."""
    from adaptmt.cli.run import finish
    from adaptmt.runs.job_file import as_overrides

    finished = finish(Path(job), as_overrides({**(overrides or {}), **keys}))
    return read_results(finished.plan.job.output)


def read_results(output: AnyPath | Location) -> Results:
    from adaptmt.runs.records import DROPPED, RESULTS, SUMMARY
    from adaptmt.storage.files import read_json_lines

    paths = [(locate(output) / name).fetch() for name in (RESULTS, SUMMARY, DROPPED)]
    require(exists(paths[0]), f"{output} holds no finished job: it has no {RESULTS}.")
    return Results(paths[0].parent, *(read_json_lines(x) if exists(x) else [] for x in paths))


def read_pairs(
    path: AnyPath, src: str, tgt: str, encoding: str | None = None, *, drafts: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield what `adaptmt data check --dump` writes, one pair at a time."""
    from adaptmt.data.domain_files import DomainFiles
    from adaptmt.data.formats.unit import Sides
    from adaptmt.data.remote import fetched_data

    return DomainFiles(
        fetched_data(Path(path)), Sides(src, tgt, drafts=drafts), encoding
    ).all_pairs()
