"""The report and MLflow's view, of a job whose names and text are full of markup."""

import csv
import io
import itertools
import re
import shutil
from html.parser import HTMLParser

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mlflow import MlflowClient

import browser
import in_process
import shell
from adaptmt.cli.report import report
from adaptmt.errors import AdaptmtError
from adaptmt.evaluation.bootstrap import Bootstrap, interval
from adaptmt.report import methods, orders, sentences, stages
from adaptmt.report.job_scores import JobScores
from adaptmt.report.page import write_report
from adaptmt.report.tables import Number, Table
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.records import JobRecord
from adaptmt.storage.files import write_json_lines
from adaptmt.storage.location import Location
from adaptmt.tracking import dashboard
from adaptmt.tracking.mirror import Mirror
from adaptmt.workflow.artifacts import ArtifactStore
from small_sample import SAMPLE
from tiny_models import PAIRS

DOMAINS = {"<script>": "recipes", "=1+1": "football", "%_&<b>x": "tenancy"}
MARKUP = "=1+1 </script><script>alert(1)</script><img src=x onerror=alert(2)> %_&"
NARROW_TITLES_ARE_APART = """() => [...document.querySelectorAll(".wide .chart")].every(chart => {
    const titles = [...chart.querySelectorAll(".annotation-text")];
    const boxes = titles.map(each => each.getBoundingClientRect());
    return chart.querySelector("svg").clientWidth < 600
        && boxes.slice(1).every((box, n) => box.top != boxes[n].top || box.left > boxes[n].right);
})"""

# What lies under each end of a label is that label, unless it has been clipped.
LABELS_ARE_WHOLE = """() => {
    const label = document.querySelector('.bartext[data-unformatted="-1.38"]');
    const names = [...document.querySelectorAll(".ag-cell a, .ag-cell a *")];
    label.style.pointerEvents = "all";
    const box = label.getBoundingClientRect();
    return document.elementsFromPoint(box.left + 1, box.top + box.height / 2).includes(label)
        && names.length >= 10 && names.every(each => each.scrollWidth <= each.clientWidth);
}"""


@pytest.fixture(scope="module")
def job(model_folder, tmp_path_factory):
    data, model = tmp_path_factory.mktemp("data"), model_folder("flan-t5")
    for name, original in DOMAINS.items():
        sources = shutil.copytree(SAMPLE / original, data / name) / "test.en"
        sources.write_text("".join(f"{MARKUP} {x}\n" for x in sources.read_text().splitlines()))
    done = in_process.run(
        *(f"{key}={model}" for key in ("model", "reverse_model")),
        f"data={data}",
        f"output={tmp_path_factory.mktemp('report') / 'my output'}",
        "methods=[base,finetune,iter-knn]",
        "orders=all",
        "knn={rounds: 2, patience: null, lambda: 0.5, tau: 10}",
    )
    Mirror("six", done.plan, done.store).update("FINISHED", done.summary)
    report(done.store.output, None)
    return done


def table(output, name):
    text = (output / "report-tables" / f"{name}.csv").read_text("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def output_of(folder, scores):
    """A finished job with these scores of (method, order, stage, domain)."""
    fixed = {"split": "test", "chrf": 0, "signature": "tok:13a", "datastore": None, "seed": 0}
    fixed |= dict.fromkeys(["hypotheses", "sources", "references"], "text") | {"variant_of": None}
    rows = [
        {"method": method, "order": order, "stage": stage, "domain": domain, "bleu": bleu}
        | {"kept": stage == len(order), "general": domain == "news"}
        | fixed
        for (method, order, stage, domain), bleu in scores.items()
    ]
    record, output = JobRecord(id="job", key="job", finished="today"), Location(folder)
    (folder / "text").write_text("A line of text.\n")
    for name, written in (("results.jsonl", rows), ("summary.jsonl", [])):
        write_json_lines(record.folder(output).path / name, written)
    Manifest.change(output, lambda manifest: manifest.put(record))
    return JobScores(record, output)


@browser.needs_chromium
def test_the_page_draws_every_chart_alone_and_shows_markup_as_text(job, tmp_path):
    alone = shutil.copy(job.output / "report.html", tmp_path)
    with browser.opened(f"file://{alone}", f"file://{alone}") as page:
        assert page.locator("h2").all_inner_texts() == [
            "Methods", "Orders", "Stage by stage", "Forgetting", "BLEU by round",
            "Sentences that changed most", "Every score",
        ]  # fmt: skip
        for chart in page.locator(".chart").all():
            chart.locator(".point, .hm image").first.wait_for(state="attached")
        assert page.locator(".chart").count() == 9
        assert set(DOMAINS) <= set(page.locator(".ytick text").all_text_contents())
        assert set(DOMAINS) <= set(page.locator("th").all_inner_texts())
        assert MARKUP in page.locator("dd").first.inner_text()

        heat_map = page.locator("#section-3 .chart").first
        page.get_by_label("Order of finetune").first.press("End")
        order = table(job.output, "orders")[-1]["order"].lstrip("'").split(" > ")
        heat_map.locator(".ytick", has_text=f"3. {order[-1]}").wait_for()
        scores = {(x["stage"], x["domain"]): x["bleu"] for x in job.rows if x["order"] == order}
        expected = [f"{scores[stage, name]:.1f}" for stage in (1, 2, 3) for name in order]
        assert heat_map.locator(".heatmap-label").all_text_contents()[3:] == expected
        heading = f"finetune: {' > '.join(order)}"
        assert page.locator("summary:visible", has_text="finetune").all_inner_texts() == [heading]

        heat_map.hover()
        with page.expect_download() as saved:
            heat_map.get_by_role("button", name="Save as SVG").click()
        assert saved.value.suggested_filename.startswith("finetune-")
        assert heading in Cells(saved.value.path().read_text("utf-8")).text

        page.set_viewport_size({"width": 380, "height": 800})
        page.wait_for_function("() => document.body.scrollWidth <= 380")
        page.wait_for_function(NARROW_TITLES_ARE_APART)
        assert page.problems == []


@browser.needs_chromium
@pytest.mark.slow
def test_the_link_opens_a_view_with_every_order_drawn_on_loopback(job, tmp_path):
    output = shutil.copytree(job.output, tmp_path / job.output.name)
    client = MlflowClient(f"sqlite:///{output}/mlflow.db")
    experiments = [each.experiment_id for each in client.search_experiments()]
    orders = client.search_runs(experiments, "params.method = 'finetune'")
    for run, value in zip(orders, [-1.38, 90.0], strict=False):  # a short bar at the left edge
        client.log_metric(run.info.run_id, "test/forgetting", value, step=9)
    with browser.dashboard(output, tmp_path / "log", "six") as (page, server):
        page.get_by_text("Orders side by side").wait_for()
        bars, forgetting, *by_stage = (page.locator(".js-plotly-plot").nth(n) for n in range(5))
        bars.locator(".bars .point").nth(6 + 1 + 3 - 1).wait_for()  # with base, and iter-knn's
        forgetting.locator(".bars .point").nth(5).wait_for(state="attached")
        for chart in by_stage:
            chart.locator(".js-line").nth(5).wait_for(state="attached")
        # Smoothed lines would end elsewhere.
        drawn = by_stage[0].evaluate("chart => chart.data.map(line => line.y.at(-1))")
        assert set(drawn) <= {row["bleu"] for row in job.rows}
        assert page.get_by_text("finetune <script> > =1+1 > %_&<b>x").count()
        page.wait_for_function(LABELS_ARE_WHOLE)

        def has_the_view():
            page.get_by_text("Orders side by side").wait_for()
            forgetting.locator(".bars .point").nth(5).wait_for(state="attached")

        page.reload()
        has_the_view()
        page.get_by_role("link", name="base", exact=True).first.click()
        page.wait_for_url(re.compile(r"/runs/\w+"))
        page.get_by_text("Orders side by side").wait_for(state="detached")
        page.go_back()
        has_the_view()
        assert page.problems == []
        assert {each.laddr.ip for each in shell.sockets_of(server)} == {"127.0.0.1"}


def test_runs_can_be_filtered_and_the_report_is_attached(job):
    client = MlflowClient(f"sqlite:///{job.output}/mlflow.db")
    order = " > ".join(DOMAINS)
    wanted = f"params.method = 'finetune' AND params.`order` = '{order}' AND params.seed = '0'"
    (run,) = client.search_runs(["1"], wanted)
    assert run.info.run_name == f"finetune {order}"
    attached = client.list_artifacts(run.data.tags["mlflow.parentRunId"])
    sizes = {each.path: each.file_size for each in attached}
    assert sizes["report.html"] == (job.output / "report.html").stat().st_size


def test_a_teams_database_takes_all_and_leaves_no_stray_store(job, tmp_path, monkeypatch):
    output = shutil.copytree(job.output, tmp_path / "out", ignore=shutil.ignore_patterns("mlflow*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    plan = in_process.plan(f"model={job.plan.job.model}", f"output={output}", "methods=[base]")
    Mirror("team", plan, ArtifactStore(Location(output))).update("FINISHED")
    report(Location(output), None)
    assert {path.name for path in tmp_path.iterdir()} == {"out", "team.db"}
    assert not (output / "mlflow.db").exists()
    assert len(list(output.glob("mlflow-artifacts/*/artifacts/report.html"))) == 1


@pytest.mark.slow
def test_a_teams_server_gets_a_link_without_the_password(job, tmp_path, monkeypatch, capsys):
    port = shell.free_port()
    output = job.output.copy(tmp_path / job.output.name)
    with shell.background(*shell.ADAPTMT, "ui", output, "--port", port, log=tmp_path / "log"):
        shell.wait_for(lambda: shell.is_open(port), 120)
        with pytest.raises(AdaptmtError, match=f"cannot use port {port}"):
            dashboard.show(Location(output), port)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
        dashboard.show(Location(tmp_path / "elsewhere" / output.name), port)
    printed = capsys.readouterr().out
    assert printed.startswith(f"six: http://127.0.0.1:{port}/#/") and "secret" not in printed
    assert not (tmp_path / "elsewhere").exists()


def test_tables_agree_with_the_summary_and_hold_no_formula(job):
    means = {
        " > ".join(row["order"]): row["mean"]
        for row in job.summary
        if (row["method"], row["measure"], row["domain"]) == ("finetune", "bleu", None)
    }
    ranked = {x["order"].lstrip("'"): float(x["mean BLEU"]) for x in table(job.output, "orders")}
    assert ranked == pytest.approx(means, rel=1e-5)
    assert list(ranked.values()) == sorted(ranked.values(), reverse=True)
    for row in table(job.output, "methods"):
        assert float(row["95% low"]) <= float(row["95% high"]) and "'=1+1" in row
        assert (float(row["worker minutes"]) > 0) == (row["method"] != "base")
    assert all(row["source"].startswith(f"'{MARKUP}") for row in table(job.output, "sentences"))
    assert r"\%\_\&\textless{}b" in (job.output / "report-tables/orders.tex").read_text()


def test_the_sentence_that_lost_most_comes_first(job):
    results = JobScores(*Manifest.open(job.store.output).jobs, job.store.output)
    outcome, losses = results.of("finetune")[0], []
    for before, after in itertools.product(outcome.rows, outcome.rows):
        if (before["domain"], before["stage"] + 1) == (after["domain"], after["stage"]):
            texts = (results.resampler.lines(x, "hypotheses") for x in (before, after))
            for reference, *pair in zip(
                results.resampler.lines(after, "references"), *texts, strict=True
            ):
                old, new = (sacrebleu.sentence_chrf(x, [reference]).score for x in pair)
                if after["domain"] in outcome.order[: after["stage"]]:
                    losses.append((new - old) * min(len(reference) / sentences.FULL_LENGTH, 1))
    first = sentences.section(results).cases[f"finetune: {outcome.title}"][0]
    assert first.change * min(len(first.reference) / sentences.FULL_LENGTH, 1) <= min(losses) < 0
    assert [" ".join(x for x, _ in each) for each in first.marked] == [first.before, first.after]


def test_charts_by_hand(tmp_path):
    scores = {("base", (), 0, "a"): 10, ("base", (), 0, "b"): 20, ("base", (), 0, "news"): 99}
    by_stage = {("a", "b"): [(16, 19), (12, 26)], ("b", "a"): [(9, 25), (17, 24)]}
    for order, found in by_stage.items():
        for stage, (a, b) in enumerate(found, 1):
            scores |= {("scd", order, stage, x): y for x, y in (("a", a), ("b", b), ("news", 90))}
    results = output_of(tmp_path, scores)
    assert methods.section(results).finding.startswith("scd is the best method, with 19.8")
    ranking, places = (each.figure.data[0] for each in orders.section(results).charts)
    assert (ranking.x, places.z) == ((20.5, 19), ([-0.75, 0.75], [0.75, -0.75]))
    assert stages.heat_maps(results).charts[0].figure.data[0].z == (
        [0, 0, 0], [5, -1, -9], [4, 7, -9],
    )  # fmt: skip
    curves, trade_off = (each.figure.data for each in stages.forgetting(results).charts)
    assert [each.y for each in curves[1::2]] == [(0, -4), (0, -1)]
    assert (trade_off[0].x, trade_off[0].y) == ((7, 6), (4, 2))


def test_methods_are_compared_on_the_domains_that_were_learnt(tmp_path):
    scores = {("base", (), 0, "a"): 10, ("base", (), 0, "easy"): 90}
    scores |= {("scd", ("a",), 1, "a"): 12, ("scd", ("a",), 1, "easy"): 80}
    ranked = methods.section(output_of(tmp_path, scores)).table.texts[1:]
    assert [row[:2] for row in ranked] == [["scd", "12.00"], ["base", "10.00"]]


@browser.needs_chromium
def test_the_page_stays_short_with_120_orders(tmp_path):
    scores = {
        ("scd", order, stage, name): 20 + number / 100 - abs(stage - order.index(name) - 1)
        for number, order in enumerate(itertools.permutations("abcde"))
        for stage in range(1, 6)
        for name in order
    }
    output_of(tmp_path, scores)
    write_report(Location(tmp_path))
    url = (tmp_path / "report.html").as_uri()
    with browser.opened(url, url) as page:
        page.locator("#section-2 .point").nth(119).wait_for()
        assert page.locator("#section-2 tr").count() == 121
        assert "is e > d > c > b > a" in page.locator(".findings").inner_text()
        assert page.locator("body").bounding_box()["height"] < 4000


def test_a_folder_without_results_is_refused_and_left_alone(tmp_path):
    for command, option in ((report, None), (dashboard.show, 1)):
        with pytest.raises(AdaptmtError, match="run a job into it first"):
            command(Location(tmp_path), option)
    assert list(tmp_path.iterdir()) == []


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 12)), min_size=1))
def test_each_resample_has_the_bleu_that_sacrebleu_gives_it(lines):
    references = [PAIRS[n][1] for n, _, _ in lines]
    hypotheses = [" ".join(PAIRS[min(n, m)][1].split()[:words]) for n, m, words in lines]
    bootstrap = Bootstrap(references, "13a")
    samples = bootstrap.resampled(hypotheses)
    for draw, found in zip(bootstrap.weights[:4], samples, strict=False):
        drawn = [n for n, count in enumerate(draw) for _ in range(int(count))]
        expected = sacrebleu.corpus_bleu(
            [hypotheses[n] for n in drawn], [[references[n] for n in drawn]]
        )
        assert len(drawn) == len(lines) and found == pytest.approx(expected.score)
    low, high = interval(samples)
    assert ((low <= samples[1:]) & (samples[1:] <= high)).mean() >= 0.95


class Cells(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data.strip("\n")


@given(st.text("ab =+-@\\`*_[]()|~$&<>%#{}^\"',;:!é", min_size=1).filter(str.strip))
def test_any_text_stays_text_in_every_format(text):
    found, spaced = Table("t", ["x", "y"], [[text, Number(-1.5)]]), " ".join(text.split())
    _, (cell, value) = csv.reader(io.StringIO(found.csv()), quoting=csv.QUOTE_NONNUMERIC)
    assert cell in (text, f"'{text}") and cell.lstrip()[0] not in "=+-@" and value == -1.5
    page = Cells(MarkdownIt().enable(["table", "strikethrough"]).render(found.markdown()))
    assert page.text == f"xy{spaced}-1.50"
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    row = found.latex().splitlines()[5].removesuffix(r" & -1.50 \\")
    assert not set(re.sub(r"\\text\w+\{\}|\\[&%$#_{}]|\{[\[*]\}", "", row)) & set(
        "\\&%$#_{}^~<>[*|"
    )
