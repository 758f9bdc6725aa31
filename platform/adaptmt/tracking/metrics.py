"""What MLflow is told about a course."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.results import Row
from adaptmt.experiments.steps.training import Stage
from adaptmt.experiments.store import Store, summary_of
from adaptmt.experiments.summary import PROGRESS_MEASURES
from adaptmt.tracking.runs import Points

KNN_MEASURES = "keys", "tau", "lambda", "perplexity"


def safe_name(name: str) -> str:
    """MLflow refuses most punctuation. Escaping it keeps different domains apart."""
    return re.sub(r"[^\w\- ]", lambda match: f"_{ord(match[0]):x}_", name)


def points_of(course: Course, rows: list[Row], store: Store) -> Points:
    """Scores by stage, losses by training step, and each round's retrieval settings."""
    points: Points = {}
    scores = defaultdict(list)
    for row in rows:
        split, domain = row["split"], safe_name(row["domain"])
        for metric in ("bleu", "chrf"):
            points[f"{split}/{metric}/{domain}", row["stage"]] = row[metric]
            if row["domain"] in course.domains:
                scores[split, metric, row["stage"]].append(row[metric])
    planned = Counter((x.split, x.stage) for x in course.measurements if x.domain in course.domains)
    for (split, metric, number), values in scores.items():
        if len(values) == planned[split, number]:
            points[f"{split}/mean_{metric}", number] = fmean(values)

    first, previous = 1, None
    for number, system in course.systems.items():
        stage = system.weights
        if isinstance(stage, Stage) and stage is not previous and store.is_done(stage):
            for step, losses in enumerate(stage.losses(store.root), first):
                points |= {(f"loss/{name}", step): value for name, value in losses.items()}
            first, previous = first + stage.train.steps, stage
        if system.datastore and store.is_done(system.datastore):
            fitted = summary_of(system.datastore, store.root)
            points |= {(f"knn/{x}", number): fitted[x] for x in KNN_MEASURES if x in fitted}
    for number, check in enumerate(course.checks, 1):
        if store.is_done(check):
            points["knn/dev_bleu", number] = summary_of(check, store.root)["bleu"]
    return points


def summary_points(course: Course, summary: Sequence[Row]) -> Points:
    """The final mean, retention, transfer and forgetting, at the course's last stage.

    Where each domain has its own system, the mean is that of all the method's systems.
    """
    names = {"bleu": "final_bleu"} | {name: name for name in PROGRESS_MEASURES}
    return {
        (f"{row['split']}/{names[row['measure']]}", max(course.systems)): row["values"][place]
        for row in summary
        if row["measure"] in names
        and (row["method"], row["domain"]) == (course.method, None)
        and tuple(row["order"]) in (course.order, ())
        for place, seed in enumerate(row["seeds"])
        if seed == course.job.seed
    }
