"""From a model, an export or an output, to a package."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from adaptmt.data.glossary_file import stored_terms
from adaptmt.data.locales import plain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require
from adaptmt.models.source import ModelSource, holds_a_model
from adaptmt.retrieval.datastore import fetched_datastore
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.records import JobRecord, SystemRecord
from adaptmt.serving.package import IN_MLFLOW, MANIFEST, Package
from adaptmt.storage.location import Location, locate
from adaptmt.workflow.artifacts import require_sound_artifact

Systems = list[SystemRecord]


class Choice(NamedTuple):
    """A choice among an output's systems. What is left out must have one answer."""

    method: str | None = None
    order: Sequence[str] | None = None  # or one string, with commas
    stage: int | None = None  # by default the last, or the best round
    seed: int | None = None
    job: str | None = None  # by default the newest that has such a system

    @property
    def listed_order(self) -> str | None:
        listed = self.order if isinstance(self.order, str) else ",".join(self.order or ())
        return listed.strip("[]").replace(", ", ",") or None

    def allows(self, system: SystemRecord) -> bool:
        wanted = self.method, self.listed_order, self.stage, self.seed
        found = system.method, ",".join(system.order), system.stage, system.seed
        return all(x in (None, y) for x, y in zip(wanted, found, strict=True))


def chosen_package(
    model: str | os.PathLike[str],
    src: str | None = None,
    tgt: str | None = None,
    datastores: Iterable[str | os.PathLike[str]] = (),
    glossary: str | os.PathLike[str] | None = None,
    prompt: str | None = None,
    choice: Choice | None = None,
    **settings: Any,
) -> Package:
    """`settings` are `seed` and the `decode` keys."""
    require(not isinstance(datastores, str | os.PathLike), "give a list of datastores.")
    package = find_package(os.fspath(model), src, tgt, [*map(Path, datastores)], choice, prompt)
    return package.with_settings(**settings).with_glossary(Path(glossary) if glossary else None)


def find_package(
    name: str,
    src: str | None = None,
    tgt: str | None = None,
    datastores: Sequence[Path] = (),
    choice: Choice | None = None,
    prompt: str | None = None,
) -> Package:
    """`datastores` are added to any that it has."""
    folder, choice = locate(name), choice or Choice()
    require(bool(src) == bool(tgt), "give both --src and --tgt.")
    if not holds_a_model(folder) and (manifest := Manifest.open(folder)).finished:
        jobs = manifest.named(choice.job, folder) if choice.job else manifest.finished
        package = _from_output(_chosen(jobs, choice, folder), folder, src, tgt)
    else:
        require(choice == Choice(), f"{name} holds no finished job, so there is nothing to choose.")
        if exports := [x for x in (folder, folder / IN_MLFLOW) if (x / MANIFEST).is_stored()]:
            package = Package.open(exports[0].fetch())
        else:
            model = ModelSource.find(name)
            require(bool(src), f"{name} does not say what to translate. Give --src and --tgt.")
            package = Package(model, "", "")
    if prompt:
        package = replace(package, model=replace(package.model, prompt=prompt))
    stores = (*package.datastores, *map(fetched_datastore, datastores))
    if src and tgt and (plain(src), plain(tgt)) != (plain(package.src), plain(package.tgt)):
        package = replace(package, terms=())  # its glossary is for its own direction
    return replace(package, src=src or package.src, tgt=tgt or package.tgt, datastores=stores)


def _chosen(jobs: list[JobRecord], choice: Choice, output: Location) -> Systems:
    """Return one system, or one for each domain's datastore."""
    everything = [each for job in jobs for each in job.systems]
    matching = (job.systems for job in jobs if any(map(choice.allows, job.systems)))
    systems = next(matching, everything)  # with no match, the errors list what all the jobs have
    if not choice.method:
        systems = [each for each in systems if each.method != "base"] or systems
    systems = _narrowed(systems, output, "--method", lambda each: each.method, choice.method)
    systems = _narrowed(systems, output, "--run-seed", lambda each: each.seed, choice.seed)
    if choice.order or not systems[0].datastore:  # with no order, each domain lends its datastore
        order = choice.listed_order
        systems = _narrowed(systems, output, "--order", lambda each: ",".join(each.order), order)
    found = [x for x in systems if (x.kept if choice.stage is None else x.stage == choice.stage)]
    require(bool(found), f"{output} has no stage {choice.stage} of {systems[0].method}.")
    return found


def _narrowed(
    systems: Systems,
    output: Location,
    option: str,
    value_of: Callable[[SystemRecord], object],
    wanted: object,
) -> Systems:
    values = list(dict.fromkeys(map(value_of, systems)))
    listed = "; ".join(map(str, values[:20]))
    if wanted is None:
        require(len(values) == 1, f"{output} has several systems. Give {option}, one of: {listed}.")
        return systems
    require(wanted in values, f"{output} has no {option} {wanted}. It has: {listed}.")
    return [each for each in systems if value_of(each) == wanted]


def _from_output(systems: Systems, output: Location, src: str | None, tgt: str | None) -> Package:
    first, directions = systems[0], sorted({x for each in systems for x in each.directions})
    listed = ", ".join(map(" to ".join, directions))
    require(
        bool(src) or len(directions) == 1, f"{output} translates {listed}. Give --src and --tgt."
    )
    direction = next((each for each in directions if each == (src, tgt)), directions[0])
    fitting = (each for each in systems if direction in each.directions)
    stores = tuple(fetched_datastore(output / x.datastore) for x in fitting if x.datastore)
    domains = [each.order[0] for each in systems] if first.datastore else first.learnt
    origin = first.method + (f" on {', '.join(domains)}" if domains else "")
    decode = DecodeSettings(**first.decode)
    glossary = first.glossaries.get(">".join(direction))
    terms = stored_terms((output / glossary).fetch()) if glossary else ()
    return Package(
        _model_of(first, output), *direction, stores, decode, first.sampling_seed, origin, terms
    )


def _model_of(system: SystemRecord, output: Location) -> ModelSource:
    if not system.identity:
        require_sound_artifact(system.artifacts_in(output)[0])
        return ModelSource.find(system.model_in(output))
    found = ModelSource.find(system.model_in(output), prompt=system.prompt)
    is_same = system.is_on_the_hub or found.identity() == system.identity
    require(is_same, f"{found.name} has changed since {output} ran.")
    return found
