"""Two outputs side by side: what differs in their jobs, and a paired test of their scores."""

from collections.abc import Iterator
from typing import NamedTuple

from adaptmt.errors import require
from adaptmt.evaluation.bootstrap import p_value
from adaptmt.report.job_scores import JobScores
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.outcomes import Outcome, mean_over_domains
from adaptmt.runs.records import JobRecord, Row
from adaptmt.storage.location import Location


class Difference(NamedTuple):
    first: Outcome
    second: Outcome
    domains: int  # that both were scored on, with the same references
    scores: tuple[float, float]  # mean BLEU on those
    p_value: float


class Comparison:
    """It takes each output's newest job, or the newest of a name."""

    def __init__(self, first: Location, second: Location, job: str | None) -> None:
        self.jobs = [_newest(each, job) for each in (first, second)]
        self._scores = [JobScores(*each) for each in zip(self.jobs, (first, second), strict=True)]

    def settings(self) -> Iterator[tuple[str, object, object]]:
        """Yield each setting, data file and library that differs, with both values."""
        for part in ("settings", "data", "models", "software"):
            ours, theirs = (getattr(each, part) for each in self.jobs)
            # A file that only one job has follows from a setting.
            keys = ours | theirs if part == "settings" else ours.keys() & theirs.keys()
            for key in sorted(keys):
                if ours.get(key) != theirs.get(key) and not key.startswith(("output", "resources")):
                    yield key, ours.get(key), theirs.get(key)

    def differences(self) -> Iterator[Difference]:
        """A method is compared with its namesake, or else with each method that has none."""
        first, second = self._scores
        unshared = [each for each in first.methods if each not in second.methods]
        for method in second.methods:
            rivals = [method] if method in first.methods else unshared or [first.baseline]
            for rival, outcome in ((x, y) for x in rivals if x for y in second.of(method)):
                candidates = first.of(rival)
                other = outcome.counterpart(candidates) or candidates[0]
                if found := self._difference(other, outcome):
                    yield found

    def _difference(self, first: Outcome, second: Outcome) -> Difference | None:
        """The p is the largest over the seeds that both have, or else that of their means."""

        def tested(row: Row) -> tuple[str, str]:
            return row["domain"], row["references"]

        common = {*map(tested, first.finals)} & {*map(tested, second.finals)}
        if not common:
            return None
        rows = [[x for x in each.finals if tested(x) in common] for each in (first, second)]
        seeds = first.by_seed.keys() & second.by_seed.keys()
        groups = [[[x for x in each if x["seed"] == seed] for each in rows] for seed in seeds]
        resamplers = [each.resampler for each in self._scores]
        largest = max(
            p_value(*(x.mean(y) for x, y in zip(resamplers, both, strict=True)))
            for both in groups or [rows]
        )
        scores = mean_over_domains(rows[0]), mean_over_domains(rows[1])
        return Difference(first, second, len(common), scores, largest)


def _newest(output: Location, name: str | None) -> JobRecord:
    manifest = Manifest.open(output)
    require(bool(manifest.finished), f"{output} holds no finished job.")
    return (manifest.named(name, output) if name else manifest.finished)[0]
