"""What a job that `continues` starts from: a finished run, or a model folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adaptmt.errors import require
from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.store import RESULTS
from adaptmt.storage.access import fetched, is_stored
from adaptmt.storage.files import read_json_lines
from adaptmt.storage.paths import exists
from adaptmt.training.example_files import Stored


@dataclass(frozen=True)
class Start:
    model: Path
    memories: dict[str, Stored]  # those of `scd-plus`, by domain


class Earlier:
    def __init__(self, job: Job, folder: Path) -> None:
        self.folder, self._rows = folder, list[dict[str, Any]]()
        self.languages: dict[str, list[str]] = {}  # of the known domains, if a run recorded them
        if is_stored(folder / "config.json"):
            require(
                bool(job.known), f"{folder} is a model. List the domains it has learnt in `known`."
            )
            self.known: Order = tuple(job.known or ())
            return
        require(
            exists(fetched(folder / RESULTS)),
            f"{folder} is no finished run and no model: it has no {RESULTS} and no config.json.",
        )
        require(
            folder.resolve() != job.output.resolve(),
            f"{folder} is the run to continue. Keep its results, and choose another `output`.",
        )
        rows = [row for row in read_json_lines(folder / RESULTS) if not row["datastore"]]
        learnt = list(dict.fromkeys(filter(None, map(_learnt, rows))))
        require(bool(learnt), f"{folder / RESULTS} has no trained model.")
        longest = [order for order in learnt if len(order) == max(map(len, learnt))]
        self.known = tuple(job.known or longest[0])
        require(
            self.known in learnt and (job.known is not None or len(longest) == 1),
            f"{folder}: set `known` to an order that it learnt, such as "
            f"{' or '.join(f'[{_joined(order)}]' for order in longest[:3])}.",
        )
        self._rows = [row for row in rows if _learnt(row) == self.known]
        recorded = self._rows[0].get("languages", {})
        self.languages = {name: recorded[name] for name in self.known if name in recorded}

    def start(self, name: str, job: Job) -> Start:
        """The model of the same method and seed, or else the only one that there is."""
        if not self._rows:
            return Start(self.folder, {})
        rows = self._rows
        for key, wanted in (("method", name), ("method", job.method), ("seed", job.seed)):
            rows = [row for row in rows if row.get(key) == wanted] or rows
        models = {row["model"]: row for row in rows}
        require(
            len(models) == 1,
            f"{self.folder} has no model of {name} with seed {job.seed}, and several others. Set "
            f"`known` to [{_joined(self.known)}], and `continues` to one of: "
            + ", ".join(f"{self.folder / path} ({row['method']})" for path, row in models.items()),
        )
        memories = rows[0].get("memories") or {}
        found = {
            name: Stored(fetched(self.folder / x["path"]), x["src"], x["tgt"])
            for name, x in memories.items()
        }
        return Start(self.folder / rows[0]["model"], found)


def _learnt(row: dict[str, Any]) -> Order:
    return tuple(row["order"][: row["stage"]])


def _joined(order: Order) -> str:
    return ",".join(order)
