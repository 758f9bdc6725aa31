"""What MLflow is told about a run."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from adaptmt.methods.shared.stage import Stage
from adaptmt.runs.outcomes import mean_over_domains, metrics_in
from adaptmt.runs.records import Row
from adaptmt.runs.run import Run
from adaptmt.runs.summary import PROGRESS_MEASURES
from adaptmt.tracking.runs import Points
from adaptmt.workflow.artifacts import ArtifactStore

KNN_MEASURES = "keys", "tau", "lambda", "perplexity"
STAGE_MEASURES = "learning_rate", "warmup_steps", "batch_tokens", "epochs", "kept_step"


def safe_name(name: str) -> str:
    """MLflow refuses most punctuation. Escaping it keeps different domains apart."""
    return re.sub(r"[^\w\- ]", lambda match: f"_{ord(match[0]):x}_", name)


def metric_name(metric: str) -> str:
    return metric.replace("+", "p")


def points_of(run: Run, rows: list[Row], store: ArtifactStore) -> Points:
    """Return scores by stage, losses by training step, and each round's retrieval settings."""
    points: Points = {}
    planned = Counter((x.split, x.stage) for x in run.measurements if not x.is_general)
    for metric in metrics_in(rows):
        name = metric_name(metric)
        for row in rows:
            points[f"{row['split']}/{name}/{safe_name(row['domain'])}", row["stage"]] = row[metric]
        for (split, number), count in planned.items():
            found = [
                x for x in rows if (x["split"], x["stage"], x["general"]) == (split, number, False)
            ]
            if len(found) == count:
                points[f"{split}/mean_{name}", number] = mean_over_domains(found, metric)

    first, previous = 1, None
    for number, system in run.systems.items():
        stage = system.weights
        if isinstance(stage, Stage) and stage is not previous and store.is_done(stage):
            history, known = stage.losses(store), asdict(stage.train) | store.summary(stage)
            points |= {
                (f"train/{x}", number): known[x] for x in STAGE_MEASURES if known.get(x) is not None
            }
            for step, losses in enumerate(history, first):
                points |= {(f"loss/{name}", step): value for name, value in losses.items()}
            first, previous = first + len(history), stage
        if system.datastore and store.is_done(system.datastore):
            fitted = store.summary(system.datastore)
            points |= {(f"knn/{x}", number): fitted[x] for x in KNN_MEASURES if x in fitted}
    for number, check in enumerate(run.checks, 1):
        if store.is_done(check):
            points["knn/dev_bleu", number] = store.summary(check)["bleu"]
    return points


def summary_points(run: Run, summary: Sequence[Row]) -> Points:
    """Return the final mean with its p-value, retention, transfer and forgetting.

    Where each domain has its own system, the mean is that of all the method's systems.
    """
    names = {"bleu": "final_bleu"} | {name: name for name in PROGRESS_MEASURES}
    points, last = Points(), max(run.systems)
    for row in summary:
        is_ours = (row["method"], row["domain"]) == (run.method, None)
        if is_ours and row["measure"] in names and tuple(row["order"]) in (run.order, ()):
            values = dict(zip(row["seeds"], row["values"], strict=True))
            found = {names[row["measure"]]: values.get(run.job.seed), "p_value": row["p_value"]}
            points |= {(f"{row['split']}/{k}", last): x for k, x in found.items() if x is not None}
    return points
