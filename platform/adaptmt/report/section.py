"""A part of the page, and what all charts have in common."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plotly import graph_objects as go
from plotly.subplots import make_subplots

from adaptmt.report.tables import Table

# Okabe and Ito's colours, which stay apart for colour-blind readers, and then some of Tol's.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
COLOURS += ["#332288", "#882255", "#999933", "#117733", "#aa4499", "#661100"]
GREY = "#6b7280"
PANELS_IN_A_ROW = 3
STYLE = {
    "template": "none",
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2937"},
    "margin": {"l": 10, "r": 20, "t": 30, "b": 10},
    "legend": {"orientation": "h", "yref": "container", "y": 1, "yanchor": "top", "x": 0},
    "hoverlabel": {"align": "left"},
}


class Chart(NamedTuple):
    caption: str
    figure: go.Figure
    is_wide: bool = False
    # A menu: each entry's text, with the arguments of `Plotly.update` and a heading of sentences.
    choices: Mapping[str, tuple[list[Any], str]] = {}
    chosen: str = ""


@dataclass
class Section:
    title: str
    text: str = ""
    finding: str = ""  # for the top of the page
    charts: list[Chart] = field(default_factory=list)
    table: Table | None = None
    is_table_shown: bool = True  # or only offered as files
    cases: dict[str, list[Any]] = field(default_factory=dict)  # sentences, under headings
    hidden: set[str] = field(default_factory=set)  # headings that wait for a chart's menu
    more_findings: list[str] = field(default_factory=list)


def label(text: object) -> str:
    """Plotly reads tags in all of its text."""
    return html.escape(str(text), quote=False)


def colour_of(method: str, methods: Sequence[str]) -> str:
    others = [each for each in methods if each != "base"]
    return COLOURS[others.index(method) % len(COLOURS)] if method in others else GREY


def figure(x: str = "", y: str = "", height: int = 340) -> go.Figure:
    return _styled(go.Figure(), height).update_xaxes(title_text=x).update_yaxes(title_text=y)


def panels(titles: Sequence[str], x: str, y: str) -> tuple[go.Figure, list[dict[str, int]]]:
    """Return a small chart for each title, and the `row` and `col` of each."""
    columns = min(len(titles), PANELS_IN_A_ROW)
    rows = math.ceil(len(titles) / columns)
    grid = make_subplots(
        rows, columns, subplot_titles=list(map(label, titles)), vertical_spacing=0.4 / rows
    )
    _styled(grid, 50 + 260 * rows).update_annotations(font_size=14).update_layout(margin_t=70)
    grid.update_xaxes(title_text=x).update_yaxes(title_text=y, col=1)
    return grid, [{"row": n // columns + 1, "col": n % columns + 1} for n in range(len(titles))]


def named_ticks(names: Sequence[object]) -> dict[str, Any]:
    """Label an axis of 0, 1, 2 and so on. As categories, names like 2024 would be numbers."""
    return {"tickvals": list(range(len(names))), "ticktext": list(map(label, names))}


def heat(values: Sequence[Sequence[float | None]], limit: float, legend: str) -> go.Heatmap:
    """Draw blue above zero and red below, in shades on which black text can be read."""
    return go.Heatmap(
        z=values,
        zmin=-(limit or 1),
        zmax=limit or 1,
        colorscale=[[0, "#e8836a"], [0.5, "#f7f7f7"], [1, "#5ba3d0"]],
        colorbar={
            "title": {"text": legend, "side": "right", "font": {"size": 13, "color": GREY}},
            "thickness": 10,
            "outlinewidth": 0,
        },
        texttemplate="%{text}",
        textfont={"color": "#111827", "size": 13},
        hoverinfo="skip",
        xgap=2,
        ygap=2,
    )


def _styled(chart: go.Figure, height: int) -> go.Figure:
    title = {"standoff": 10, "font": {"size": 13, "color": GREY}}
    axes = {"automargin": True, "gridcolor": "#eceef1", "zeroline": False, "title": title}
    return chart.update_layout(STYLE, height=height).update_xaxes(**axes).update_yaxes(**axes)
