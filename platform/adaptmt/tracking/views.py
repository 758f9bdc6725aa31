"""Ready-made views. MLflow keeps a shared view as JSON in a tag of the experiment."""

import json
import re
from collections.abc import Sequence
from typing import Any

from mlflow.entities import Run

from adaptmt.tracking.runs import PARENT_TAG, Runs

SWEPT, OBJECTIVE = "swept", "trial/objective"
MOST_DOMAINS = 24  # with a chart each. A tag holds 20,000 characters

Chart = dict[str, Any]


def publish(runs: Runs, parent: Run) -> str:
    """Lay out the runs of a job or a sweep. Returns the view's address below that of the server."""
    run_id, experiment = parent.info.run_id, parent.info.experiment_id
    metrics = sorted({name for run in runs.tagged(PARENT_TAG, run_id) for name in run.data.metrics})
    swept = json.loads(runs.client.get_run(run_id).data.params.get(SWEPT, "[]"))
    split = "test" if any(name.startswith("test/") for name in metrics) else "dev"
    sections = _of_sweep(swept, metrics) if swept else {}
    sections |= _of_job(split, metrics, of_winner=bool(swept))
    sections = {name: charts for name, charts in sections.items() if charts}
    ranking = OBJECTIVE if swept else f"{split}/mean_bleu"
    shown = [x for x in (ranking, f"{split}/forgetting") if x in metrics]
    state = {
        "searchFilter": f"tags.`{PARENT_TAG}` = '{run_id}'",
        "orderByKey": f"metrics.`{ranking}`",
        "orderByAsc": False,
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in shown),
            *(f"params.`{name}`" for name in dict.fromkeys(["method", "order", "seed", *swept])),
        ],
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,  # or MLflow would sort the sections by name
        "compareRunSections": [
            {"uuid": f"s{n}", "name": name, "display": True, "isReordered": True, "columns": 2}
            for n, name in enumerate(sections)
        ],
        "compareRunCharts": [
            {"uuid": f"c{n}-{m}", "metricSectionId": f"s{n}"} | chart
            for n, charts in enumerate(sections.values())
            for m, chart in enumerate(charts)
        ],
    }
    runs.client.set_experiment_tag(
        experiment, f"mlflow.sharedViewState.{run_id}", json.dumps(state)
    )
    return f"/#/experiments/{experiment}/runs?viewStateShareKey={run_id}&compareRunsMode=CHART"


def _of_sweep(swept: list[str], metrics: Sequence[str]) -> dict[str, list[Chart]]:
    by_domain = _starting(metrics, "trial/bleu/") or _starting(metrics, "trial/chrf/")
    parallel = {
        "type": "PARALLEL",
        "displayName": "Settings and the dev objective",
        "selectedParams": swept,
        "selectedMetrics": [OBJECTIVE],
    }
    return {
        "Which settings?": [parallel, _chart("BAR", OBJECTIVE, "Dev objective")],
        "Trials by domain, on dev": [_chart("BAR", x, _domain(x)) for x in by_domain],
    }


def _of_job(split: str, metrics: Sequence[str], of_winner: bool) -> dict[str, list[Chart]]:
    def present(kind: str, titles: dict[str, str]) -> list[Chart]:
        return [_chart(kind, name, title) for name, title in titles.items() if name in metrics]

    at_the_end = {
        f"{split}/mean_bleu": f"Mean BLEU at the end, on {split}",
        f"{split}/forgetting": "Forgetting in BLEU (lower is better)",
    }
    by_stage = {name: _domain(name) for name in _starting(metrics, f"{split}/bleu/")}
    by_stage[f"{split}/mean_bleu"] = "Mean of all domains"
    if of_winner:
        return {f"The winner's BLEU by stage, on {split}": present("LINE", by_stage)}
    return {
        "Orders and methods side by side": present("BAR", at_the_end),
        f"BLEU by stage or round, on {split}": present("LINE", by_stage),
    }


def _chart(kind: str, metric: str, title: str) -> Chart:
    chart = {"type": kind, "metricKey": metric, "displayName": title}
    return chart | ({"displayPoints": True, "lineSmoothness": 0} if kind == "LINE" else {})


def _starting(metrics: Sequence[str], prefix: str) -> list[str]:
    return [name for name in metrics if name.startswith(prefix)][:MOST_DOMAINS]


def _domain(metric: str) -> str:
    """Undoes `safe_name` for punctuation."""
    name = metric.rpartition("/")[2]
    return re.sub(r"_(2[1-9a-f]|3[a-f]|40|5[b-e]|60|7[b-e])_", lambda x: chr(int(x[1], 16)), name)
