"""A finished job's scores, as the sections of the page need them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from adaptmt.runs.orders import place_in
from adaptmt.runs.outcomes import Outcome, Resampler, by_domain, outcomes_in
from adaptmt.runs.records import RESULTS, SUMMARY, JobRecord
from adaptmt.storage.files import read_json_lines
from adaptmt.storage.location import Location


class JobScores:
    """They are those on test, if there are any."""

    def __init__(self, job: JobRecord, output: Location) -> None:
        rows, summary = (
            read_json_lines((job.folder(output) / x).fetch()) for x in (RESULTS, SUMMARY)
        )
        self.split = "test" if any(row["split"] == "test" for row in rows) else "dev"
        self.rows = [row for row in rows if row["split"] == self.split]
        self.in_the_jobs_order = outcomes_in(self.rows)
        self.outcomes = sorted(self.in_the_jobs_order, key=lambda each: -each.bleu)
        self.resampler = Resampler(output)
        self._measures = defaultdict[tuple[object, ...], dict[str, float]](dict)
        for row in summary:
            if row["split"] == self.split and row["domain"] is None:
                self._measures[row["method"], *row["order"]][row["measure"]] = row["mean"]
        self.methods = list(dict.fromkeys(row["method"] for row in self.rows))
        baselines = [*(row["baseline"] for row in summary), "finetune", "base"]
        self.baseline = next((name for name in baselines if name in self.methods), None)
        # Without those that no order learns, or the base model's mean would be over more.
        learnt = list({name for row in self.rows for name in row["order"]})
        columns = by_domain(row for row in self.rows if not row["general"])
        self.domains = [name for name in columns if not learnt or place_in(learnt, name)]
        self.base = {row["domain"]: row for row in self.rows if row["method"] == "base"}

    @cached_property
    def sequences(self) -> dict[str, list[Outcome]]:
        """The outcomes of each method that learns domain after domain, best order first."""
        return {x: found for x in self.methods if (found := self.of(x))[0].traits.is_sequential}

    def of(self, method: str) -> list[Outcome]:
        return [each for each in self.outcomes if each.method == method]

    def stages_by_domains(self, outcome: Outcome) -> tuple[dict[int, dict[str, float]], list[str]]:
        """Return each stage's scores from the base model on, and the domains as they are learnt."""
        stages = {0: by_domain(self.base.values())} if self.base else {}
        stages |= {stage: by_domain(rows) for stage, rows in outcome.by_stage.items()}
        never = len(outcome.order) + 1
        return stages, sorted(stages[max(stages)], key=lambda x: outcome.learns(x) or never)

    def measures(self, outcome: Outcome) -> dict[str, float]:
        """Return those of summary.jsonl, by name."""
        return self._measures[outcome.method, *outcome.order]


def old_and_new(scores: dict[str, float], order: Sequence[str]) -> tuple[float, float] | None:
    """Return the mean score of the earlier domains, and that of the last."""
    places = {name: place_in(order, name) for name in scores}
    old = [scores[name] for name, place in places.items() if place and place < len(order)]
    new = [scores[name] for name, place in places.items() if place == len(order)]
    return (fmean(old), fmean(new)) if old and new else None
