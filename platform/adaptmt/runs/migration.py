"""Making the manifest of an output of format 1, which has only score rows and steps' recipes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from adaptmt.runs.manifest import FORMAT, NEEDS
from adaptmt.runs.records import JOBS, RESULTS, JobRecord, Row, SystemRecord
from adaptmt.storage.files import read_json, read_json_lines
from adaptmt.storage.location import Location
from adaptmt.storage.paths import children, exists
from adaptmt.workflow.artifacts import MANIFEST

UNKNOWN_TIME = "unknown"


def from_format_1(output: Location) -> dict[str, Any]:
    """An empty or absent folder gives an empty manifest."""
    folders = [each for each in children((output / JOBS).fetch()) if exists(each / NEEDS)]
    rows = {x.name: read_json_lines(x / RESULTS) if exists(x / RESULTS) else [] for x in folders}
    # The results at the top are those of the job that finished last.
    last = read_json_lines(top) if exists(top := (output / RESULTS).fetch()) else []
    if last and last not in rows.values():
        rows[""] = last
    jobs = [
        JobRecord(id=name, key=name, finished=UNKNOWN_TIME if found else None)
        for name, found in sorted(rows.items(), key=lambda each: each[1] == last)
    ]
    for job in jobs:
        job.systems = list(_systems(rows[job.id], output))
        job.models = {each.model: each.identity for each in job.systems if each.identity}
    revisions = {x.model: x.identity for job in jobs for x in job.systems if x.is_on_the_hub}
    return {"format": FORMAT, "jobs": jobs, "revisions": revisions}


def _systems(rows: list[Row], output: Location) -> Iterator[SystemRecord]:
    recipe_beside, runs = cache(partial(_recipe_beside, output)), defaultdict(list)
    for row in rows:
        runs[row["method"], row["seed"], tuple(row["order"])].append(row)
    for run in runs.values():
        stages = []
        for row in {each["stage"]: each for each in run}.values():
            scored = [recipe_beside(x["hypotheses"]) for x in run if x["stage"] == row["stage"]]
            if systems := [each["system"] for each in scored if each]:
                stages.append(_system(row, systems))
        # A job may have scored only its last stage, but each stage names the one before it.
        while stages and (first := stages[0]).learnt[1:] and not first.identity:
            if not str(parent := recipe_beside(first.model).get("parent")).startswith("stage-"):
                break
            earlier = {"stage": first.stage - 1, "model": f"steps/{parent}/model", "memories": {}}
            stages.insert(0, first.model_copy(update=earlier | {"kept": False}))
        yield from stages


def _system(row: Row, systems: list[dict[str, Any]]) -> SystemRecord:
    weights = systems[0]["weights"]  # a step's name, or a pretrained model's fields
    return SystemRecord(
        **{key: row[key] for key in SystemRecord.model_fields.keys() & row.keys()},
        directions=sorted({(each["src"], each["tgt"]) for each in systems}),
        identity=None if isinstance(weights, str) else weights["name"],
        decode=systems[0]["decode"],
        sampling_seed=systems[0].get("seed", 0),
    )


def _recipe_beside(output: Location, file: str) -> dict[str, Any]:
    """Return the recipe of the step that holds a file, or nothing if that step has been deleted."""
    path = (output / str(PurePosixPath(file).with_name(MANIFEST))).fetch()
    return read_json(path)["recipe"] if exists(path) else {}
