"""The experiments on datastores of parallel text."""

from pathlib import Path
from statistics import fmean
from typing import Any

import adaptmt
import near_matches
from adaptmt.cli.sweep import sweep
from adaptmt.data.domain import Domain
from adaptmt.evaluation.scores import score
from adaptmt.report.tables import Table, number
from adaptmt.retrieval.datastore import Datastore
from adaptmt.runs.job_file import as_overrides
from adaptmt.storage.location import locate
from adaptmt.sweeps.trials import records_in
from tables import table
from workspace import FIVE_DOMAINS, JOBS, LANGUAGES, Finished, Workspace

METHOD = "parallel-knn"
ALL_PAIRS = {"methods": ["base", METHOD], "knn.data": "all"}
SMALL_SIZES = 1, 25, 100, 400
LAMBDA_K = JOBS.parent / "tune_spaces/lambda_k.yaml"
SMALL_GRID = ["knn.lambda=[0.4,0.5,0.6]", "knn.k=[4,8,32]", "knn.tau=[0.5,1,2]"]


def five_datastores(at: Workspace) -> Table:
    variants = {"fixed": {"method": METHOD, "knn.gate": False}}
    job, columns = _built(at, FIVE_DOMAINS, variants=variants), [*FIVE_DOMAINS, None]
    folders = [job.folder(METHOD, each, "datastore") for each in FIVE_DOMAINS]
    fixed = [job.folder("fixed", each, "datastore") for each in FIVE_DOMAINS]
    general = [at.data / "general"]
    *together, on_general = _bleu(
        at, folders, [*(at.data / "domains" / each for each in FIVE_DOMAINS), *general]
    )

    def row(title: str, values: list[Any], style: str) -> list[Any]:
        return [title, *(number(each, style) for each in values), None, None]

    stores: list[Any] = [Datastore.open(each) for each in folders]
    mixings: list[Any] = [Datastore.open(each).mixing for each in fixed]
    return table(
        ["Test BLEU", *FIVE_DOMAINS, "mean", "general"],
        [
            ["no datastore", *job.bleu("base", columns), *_bleu(at, [], general)],
            ["its own datastore", *job.bleu(METHOD, columns), None],
            ["all five datastores", *together, fmean(together), on_general],
            ["its own, with a fixed lambda", *job.bleu("fixed", columns), None],
            row("that lambda", [each.lambda_ for each in mixings], ".1f"),
            row("keys", [each.size for each in stores], ","),
            row("recall of the index", [x.index and x.index_report.recall for x in stores], ".2f"),
        ],
    )


def small_datastores(at: Workspace) -> Table:
    samples = {pairs: at.sample(pairs, has_dev=False) for pairs in SMALL_SIZES}
    jobs = {pairs: _built(at, FIVE_DOMAINS, data=each) for pairs, each in samples.items()}
    return table(
        ["Test BLEU, by pairs stored", *FIVE_DOMAINS],
        [
            ["none", *jobs[SMALL_SIZES[0]].marked("base", FIVE_DOMAINS)],
            *([str(pairs), *job.marked(METHOD, FIVE_DOMAINS)] for pairs, job in jobs.items()),
        ],
    )


def large_datastore(at: Workspace) -> Table:
    job = _built(at, [name := "koran-full"], data=at.data)
    store = Datastore.open(job.folder(METHOD, name, "datastore"))
    recall = number(store.index_report and store.index_report.recall)
    return table(
        ["Keys", "recall of the index", "test BLEU without it", "with it"],
        [[store.size, recall, *job.bleu("base", [name]), *job.bleu(METHOD, [name])]],
    )


def edited_sources(at: Workspace) -> Table:
    job = _built(at, FIVE_DOMAINS)
    return table(
        ["Edited sources", *near_matches.COLUMNS],
        (
            [x, *near_matches.tally(near_matches.judged(job.folder(METHOD, x, "datastore")))]
            for x in FIVE_DOMAINS
        ),
    )


def likelihood_search(at: Workspace) -> Table:
    """Compare a sweep that ranks by likelihood with one that decodes a smaller grid in full."""
    output, rows = at.output / "datastores", []
    keys = {"data": at.data / "domains", "domains": ["medical"], "methods": [METHOD]}
    shared = as_overrides({**keys, "model": at.model, "knn.data": "all", "output": output})
    for overrides in ([], [*SMALL_GRID, "sweep.screen=false"]):
        sweep(
            JOBS / "iter_knn.yaml",
            LAMBDA_K,
            [*shared, *as_overrides(at.overrides), *overrides],
            False,
        )
    for record in sorted(records_in(locate(output)), key=lambda each: -each.screened):
        best, decoded = record.ranked[0], len(record.trials)
        title = "ranked by likelihood" if record.screened else "all decoded"
        rows.append(
            [title, record.screened or decoded, decoded, best.description, number(best.objective)]
        )
    return table(["On medical dev", "settings", "decoded", "the best", "its BLEU"], rows)


def _built(at: Workspace, domains: list[str], **keys: Any) -> Finished:
    return at.retrieve("datastores", {**ALL_PAIRS, "domains": domains, **keys})


def _bleu(at: Workspace, datastores: list[Path], domains: list[Path]) -> list[float]:
    system = adaptmt.load(at.model, *LANGUAGES, datastores)
    tests = (Domain(each, *LANGUAGES).test for each in domains)
    return [
        score(system.translate(x.sources.lines), x.targets.lines, LANGUAGES[1])["bleu"]
        for x in tests
    ]
