"""Rows of results.jsonl, read from the store."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from adaptmt.data.domain import Domain
from adaptmt.data.text import Text
from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.step import Step
from adaptmt.experiments.store import Store, summary_of
from adaptmt.storage.access import send
from adaptmt.storage.files import write_lines
from adaptmt.storage.places import shown
from adaptmt.translation.rendering import COUNTS

TEXTS = "texts"

Row = dict[str, Any]


def write_texts(courses: Iterable[Course], store: Store) -> None:
    """The sources and references that rows point to, so that a report needs no data folder."""
    scores = (each.score for course in courses for each in course.measurements)
    texts = {_path_of(x): x for each in scores for x in (each.translation.text, each.references)}
    for path, text in texts.items():
        write_lines(store.output / path, text.lines)
    send(store.output / TEXTS)


def dropped_rows(domains: Iterable[Domain], steps: Iterable[Step], store: Store) -> list[Row]:
    """What the job did not learn from or score, by reason."""
    rows = [
        {"domain": domain.name, "text": text, "step": None, "reason": reason, "count": count}
        for domain in domains
        for text, reasons in domain.dropped.items()
        for reason, count in reasons.items()
    ]
    for step in steps:
        if count := summary_of(step, store.root).get("too_long"):
            where = {"domain": None, "text": step.label, "step": step.name}
            rows.append(where | {"reason": "too long for the model", "count": count})
    return rows


def _path_of(text: Text) -> str:
    return f"{TEXTS}/{text.digest[:20]}.txt"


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
        model = below_output(Path(model)) if isinstance(system.weights, Step) else shown(model)
        memories = {k: v.stored(store.root) for k, v in course.memories.get(each.stage, {}).items()}
        translated = summary_of(each.score.translation, store.root)
        rows.append(
            {
                "method": course.method,
                "variant_of": None if course.method == course.job.method else course.job.method,
                "seed": course.job.seed,
                "order": list(course.order),
                "languages": course.languages,
                "stage": each.stage,
                "kept": each.stage == course.kept,
                "domain": each.domain,
                "general": each.domain not in course.domains,
                "split": each.split,
                **summary_of(each.score, store.root),
                **{name: translated[name] for name in COUNTS},
                "hypotheses": below_output(each.score.translation.path(store.root)),
                "sources": _path_of(each.score.translation.text),
                "references": _path_of(each.score.references),
                "model": model,
                "datastore": system.datastore and below_output(system.datastore.folder(store.root)),
                "memories": {
                    name: stored._asdict() | {"path": below_output(stored.path)}
                    for name, stored in memories.items()
                },
            }
        )
    return rows
