"""From what a user names, a model, an export or a run, to a package."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.store import RESULTS, recipe_in
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import fetched_store
from adaptmt.serving.package import IN_MLFLOW, MANIFEST, Package
from adaptmt.storage.access import fetched, is_stored
from adaptmt.storage.files import read_json_lines
from adaptmt.storage.paths import exists
from adaptmt.storage.places import located

Row = dict[str, Any]


class Choice(NamedTuple):
    """Among a run's systems. What is left out must have one answer."""

    method: str | None = None
    order: Sequence[str] | None = None  # or one string, with commas
    stage: int | None = None  # the last, or the best round
    seed: int | None = None


def find_package(
    name: str,
    src: str | None = None,
    tgt: str | None = None,
    datastores: Sequence[Path] = (),
    choice: Choice | None = None,
) -> Package:
    """`datastores` are added to any that it has."""
    folder, choice = located(name), choice or Choice()
    require(bool(src) == bool(tgt), "give both --src and --tgt.")
    if exists(fetched(folder / RESULTS)):
        package = _from_run(folder, choice, src, tgt)
    else:
        require(choice == Choice(), f"{name} is no finished run, so there is nothing to choose.")
        if exports := [x for x in (folder, folder / IN_MLFLOW) if is_stored(x / MANIFEST)]:
            package = Package.open(fetched(exports[0]))
        else:
            model = ModelSource.find(name)
            require(bool(src), f"{name} does not say what to translate. Give --src and --tgt.")
            package = Package(model, "", "")
    stores = tuple(map(fetched_store, (*package.datastores, *datastores)))
    return replace(package, src=src or package.src, tgt=tgt or package.tgt, datastores=stores)


def _from_run(output: Path, choice: Choice, src: str | None, tgt: str | None) -> Package:
    rows = read_json_lines(output / RESULTS)
    adapted = [row for row in rows if row["method"] != "base"]
    rows = rows if choice.method else adapted or rows
    rows = _narrowed(rows, output, "--method", lambda row: row["method"], choice.method)
    rows = _narrowed(rows, output, "--run-seed", lambda row: row.get("seed", 0), choice.seed)
    has_stores = bool(rows[0]["datastore"])
    if choice.order or not has_stores:  # with no order, each domain lends its datastore
        listed = choice.order if isinstance(choice.order, str) else ",".join(choice.order or ())
        wanted = listed.strip("[]").replace(", ", ",") or None
        rows = _narrowed(rows, output, "--order", lambda row: ",".join(row["order"]), wanted)
    last = max(row["stage"] for row in rows)
    kept = [row for row in rows if row.get("kept", row["stage"] == last)]
    stage = last if choice.stage is None else choice.stage
    rows = kept if choice.stage is None else [row for row in rows if row["stage"] == stage]
    model = _model_of(rows[0], output) if rows else _unscored_model(kept[0], output, stage)
    rows = rows or kept

    systems = [recipe_in((output / row["hypotheses"]).parent)["system"] for row in rows]
    directions = sorted({(each["src"], each["tgt"]) for each in systems})
    listed = ", ".join(map(" to ".join, directions))
    require(
        bool(src) or len(directions) == 1, f"{output} translates {listed}. Give --src and --tgt."
    )
    asked: tuple[Any, Any] = src, tgt
    direction = asked if asked in directions else directions[0]
    fitting = (x for x, y in zip(rows, systems, strict=True) if (y["src"], y["tgt"]) == direction)
    stores = dict.fromkeys(output / row["datastore"] for row in fitting if row["datastore"])
    order = rows[0]["order"][: stage or None]
    domains = dict.fromkeys(row["order"][0] for row in rows) if has_stores else order
    origin = rows[0]["method"] + (f" on {', '.join(domains)}" if domains else "")
    decode, seed = DecodeSettings(**systems[0]["decode"]), systems[0].get("seed", 0)
    return Package(model, direction[0], direction[1], tuple(stores), decode, seed, origin)


def _narrowed(
    rows: list[Row], output: Path, option: str, value_of: Callable[[Row], object], wanted: object
) -> list[Row]:
    values = list(dict.fromkeys(map(value_of, rows)))
    listed = "; ".join(map(str, values[:20]))
    if wanted is None:
        require(len(values) == 1, f"{output} has several systems. Give {option}, one of: {listed}.")
        return rows
    require(wanted in values, f"{output} has no {option} {wanted}. It has: {listed}.")
    return [row for row in rows if value_of(row) == wanted]


def _model_of(row: Row, output: Path) -> ModelSource:
    weights = recipe_in((output / row["hypotheses"]).parent)["system"]["weights"]
    if isinstance(weights, str):  # a step's name
        return ModelSource.find(str(output / row["model"]))
    if not located(row["model"]).is_absolute():
        return ModelSource(row["model"], weights["name"])
    found = ModelSource.find(row["model"])
    require(found.identity() == weights["name"], f"{found.name} has changed since {output} ran.")
    return found


def _unscored_model(last: Row, output: Path, stage: int) -> ModelSource:
    """A job may score only its last stage, but each stage names the one before it."""
    folder = (output / last["model"]).parent
    is_there = not last["datastore"] and folder.is_relative_to(output) and stage < last["stage"]
    for _ in range(last["stage"] - stage):
        parent = recipe_in(folder).get("parent") if is_there else None
        if is_there := isinstance(parent, str) and parent.startswith("stage-"):
            folder = folder.with_name(str(parent))
    if not is_there:
        raise AdaptmtError(f"{output} has no stage {stage} of {last['method']}.")
    return ModelSource.find(str(folder / "model"))
