"""Rows of results.jsonl, read from the store."""

from pathlib import Path
from typing import Any

from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.step import Step
from adaptmt.experiments.store import Store, summary_of

Row = dict[str, Any]


def rows_of(course: Course, store: Store) -> list[Row]:
    """A row for each of the course's scores that is finished."""

    def below_output(path: Path) -> str:
        return path.relative_to(store.output).as_posix()

    rows = []
    for each in sorted(course.measurements, key=lambda each: each.stage):
        if not (store.is_done(each.score) and store.is_done(each.score.translation)):
            continue
        system = course.systems[each.stage]
        model = system.weights.source(store.root).name
        memories = {k: v.stored(store.root) for k, v in course.memories.get(each.stage, {}).items()}
        rows.append(
            {
                "method": course.method,
                "seed": course.job.seed,
                "order": list(course.order),
                "languages": course.languages,
                "stage": each.stage,
                "kept": each.stage == course.kept,
                "domain": each.domain,
                "split": each.split,
                **summary_of(each.score, store.root),
                "hypotheses": below_output(each.score.translation.path(store.root)),
                "model": below_output(Path(model)) if isinstance(system.weights, Step) else model,
                "datastore": system.datastore and below_output(system.datastore.folder(store.root)),
                "memories": {
                    name: stored._asdict() | {"path": below_output(stored.path)}
                    for name, stored in memories.items()
                },
            }
        )
    return rows
