"""Ready-made views. MLflow keeps a shared view as JSON in a tag of the experiment."""

import json
from datetime import datetime
from typing import Any, NamedTuple

from mlflow.entities import Run

from adaptmt.tracking.runs import PARENT_TAG, MlflowRuns

SWEPT, OBJECTIVE, FIRST_CHECK = "swept", "trial/objective", "trial/check_1"
MOST_CHARTS = 24  # in a section, since a tag holds 20,000 characters
LINES = {"displayPoints": True, "lineSmoothness": 0}  # left unset, MLflow would smooth the scores

ChartConfig = dict[str, Any]


class View(NamedTuple):
    name: str
    started: datetime
    link: str  # below the server's address
    runs: int


def publish(runs: MlflowRuns, parent: Run) -> View:
    """Lay out the runs of a job or a sweep."""
    run_id, experiment = parent.info.run_id, parent.info.experiment_id
    children = runs.children(parent)
    metrics = sorted({name for run in children for name in run.data.metrics})
    swept = json.loads(runs.client.get_run(run_id).data.params.get(SWEPT, "[]"))
    split = "test" if any(name.startswith("test/") for name in metrics) else "dev"
    # An unfinished job has no final scores yet.
    rankings = OBJECTIVE, FIRST_CHECK, f"{split}/final_bleu"
    ranking = next((name for name in rankings if name in metrics), f"{split}/mean_bleu")
    forgetting = f"{split}/forgetting"

    def charts(kind: str, *prefixes: str) -> list[ChartConfig]:
        names = [name for prefix in prefixes for name in metrics if name.startswith(prefix)]
        style = LINES if kind == "LINE" else {}
        return [{"type": kind, "metricKey": name} | style for name in names[:MOST_CHARTS]]

    by_stage = charts("LINE", f"{split}/bleu/", f"{split}/mean_bleu")
    if swept:
        parallel = {"type": "PARALLEL", "selectedParams": swept}
        scores = [name for name in (OBJECTIVE, FIRST_CHECK) if name in metrics]
        sections = {
            "Settings and dev scores": [parallel | {"selectedMetrics": [x]} for x in scores],
            "Trials side by side": charts("BAR", OBJECTIVE, "trial/bleu/", "trial/chrf/"),
            "The winner by stage": by_stage,
        }
    else:
        sections = {
            "Orders side by side": charts("BAR", ranking, forgetting),
            "BLEU by stage": by_stage,
        }
    state = {
        "searchFilter": f"tags.`{PARENT_TAG}` = '{run_id}'",
        "orderByKey": f"metrics.`{ranking}`",
        "orderByAsc": False,
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in (ranking, forgetting) if name in metrics),
            *(f"params.`{name}`" for name in dict.fromkeys(["method", "order", "seed", *swept])),
        ],
        "runsHiddenMode": "SHOW_ALL",
        **_layout({name: each for name, each in sections.items() if each}, len(children)),
    }
    tag = f"mlflow.sharedViewState.{run_id}"
    runs.client.set_experiment_tag(experiment, tag, json.dumps(state))
    options = f"viewStateShareKey={run_id}&compareRunsMode=CHART&workflowType=machine_learning"
    started = datetime.fromtimestamp(parent.info.start_time / 1000)
    return View(
        parent.info.run_name, started, f"/#/experiments/{experiment}/runs?{options}", len(children)
    )


def _layout(sections: dict[str, list[ChartConfig]], runs: int) -> dict[str, Any]:
    def height(charts: list[ChartConfig]) -> int:
        return min(max(220 + 18 * runs, 360), 760) if charts[0]["type"] == "BAR" else 400

    return {
        "isAccordionReordered": True,  # or MLflow would sort the sections by name
        "compareRunSections": [
            {"uuid": f"s{n}", "name": name, "display": True, "isReordered": True}
            | {"columns": min(len(charts), 2), "cardHeight": height(charts)}
            for n, (name, charts) in enumerate(sections.items())
        ],
        "compareRunCharts": [
            {"uuid": f"c{n}-{m}", "metricSectionId": f"s{n}"} | chart
            for n, charts in enumerate(sections.values())
            for m, chart in enumerate(charts)
        ],
    }
