"""What MLflow is told about a course."""

import re
from collections import defaultdict
from statistics import fmean

from adaptmt.experiments.plans.job import Course
from adaptmt.experiments.results import Row
from adaptmt.experiments.steps.training import Stage
from adaptmt.experiments.store import Store, summary_of

Points = dict[tuple[str, int], float]  # by metric name and step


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
            scores[f"{split}/mean_{metric}", row["stage"]].append(row[metric])
    domains = len({each.domain for each in course.measurements})
    points |= {key: fmean(values) for key, values in scores.items() if len(values) == domains}

    for number, system in course.systems.items():
        stage = system.weights
        if isinstance(stage, Stage) and store.is_done(stage):
            first = (number - 1) * stage.train.steps + 1
            for step, losses in enumerate(stage.losses(store.root), first):
                points |= {(f"loss/{name}", step): value for name, value in losses.items()}
        if system.datastore and store.is_done(system.datastore):
            fitted = summary_of(system.datastore, store.root)
            points |= {(f"knn/{name}", number): fitted[name] for name in ("keys", "tau", "lambda")}
    return points
