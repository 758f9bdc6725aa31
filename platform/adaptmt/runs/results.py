"""Rows of results.jsonl and dropped.jsonl, and the records of a job's systems."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from adaptmt.data.domain import Domain
from adaptmt.data.glossary_file import write_terms
from adaptmt.data.text import Bitext, Pair, Text
from adaptmt.methods.shared.cleaning import Cleaning
from adaptmt.methods.shared.domains import JobDomains
from adaptmt.methods.shared.stage import MODEL, Stage
from adaptmt.methods.shared.system import Pretrained
from adaptmt.methods.shared.translation import HYPOTHESES
from adaptmt.runs.records import TEXTS, Row, SystemRecord
from adaptmt.runs.run import Run
from adaptmt.storage.files import write_lines
from adaptmt.storage.node_cache import STEPS
from adaptmt.training.example_files import ExampleFile
from adaptmt.translation.rendering import COUNTS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step, digest

LEFT_OUT = {"too_long": "too long for the model", "unsound": "whose translation failed a check"}
# The fields of a system that each of its rows repeats.
REPEATED = "seed", "order", "languages", "stage", "kept", "model", "datastore", "memories"


def systems_of(run: Run, store: ArtifactStore) -> Iterator[SystemRecord]:
    scored = (each.score.translation.system for each in run.measurements)
    directions = sorted({(each.src, each.tgt) for each in scored})
    glossaries = {key: _path_of_terms(each) for key, each in _glossaries(run).items()}
    for stage, system in run.systems.items():
        weights, buffers = system.weights, run.buffers.get(stage, {})
        pretrained = weights if isinstance(weights, Pretrained) else None
        yield SystemRecord(
            method=run.method,
            seed=run.job.seed,
            order=run.order,
            stage=stage,
            kept=stage == run.kept,
            languages=run.languages,
            directions=directions,
            model=pretrained.found.name if pretrained else f"{STEPS}/{weights.name}/{MODEL}",
            identity=(pretrained.found.revision or pretrained.name) if pretrained else None,
            prompt=pretrained.prompt if pretrained else None,
            datastore=f"{STEPS}/{system.datastore.name}" if system.datastore else None,
            memories={name: _described(each.file(store), store) for name, each in buffers.items()},
            decode=asdict(system.decode),
            sampling_seed=system.seed or 0,
            glossaries=glossaries,
        )


def rows_of(run: Run, store: ArtifactStore) -> list[Row]:
    """Return a row for each of a run's scores that is finished."""
    systems, rows = {x.stage: x.model_dump(mode="json") for x in systems_of(run, store)}, []
    variant_of = None if run.method == run.job.method.name else run.job.method.name
    weights = ((stage, system.weights) for stage, system in run.systems.items())
    kept_steps = {
        stage: store.summary(each).get("kept_step")
        for stage, each in weights
        if isinstance(each, Stage) and store.is_done(each)
    }
    for each in sorted(run.measurements, key=lambda each: each.stage):
        translation = each.score.translation
        if store.is_done(each.score) and store.is_done(translation):
            rows.append(
                {"method": run.method, "variant_of": variant_of}
                | {key: systems[each.stage][key] for key in REPEATED}
                | {"domain": each.domain, "general": each.is_general, "split": each.split}
                | {"kept_step": kept_steps.get(each.stage)}
                | store.summary(each.score)
                | {name: store.summary(translation)[name] for name in COUNTS}
                | {"hypotheses": f"{STEPS}/{translation.name}/{HYPOTHESES}"}
                | {"sources": _path_of(translation.text)}
                | {"references": _path_of(each.score.references)}
            )
    return rows


def write_texts(runs: Sequence[Run], store: ArtifactStore) -> None:
    """Write the glossary, and the texts that rows point to, so that the output needs no data."""
    scores = (each.score for run in runs for each in run.measurements)
    for path, terms in {
        _path_of_terms(x): x for y in runs for x in _glossaries(y).values()
    }.items():
        write_terms(store.output.local / path, terms)
        (store.output / path).upload()
    texts = {_path_of(x): x for each in scores for x in (each.translation.text, each.references)}
    for path, text in texts.items():
        write_lines(store.output.local / path, text.lines)
        (store.output / path).upload()


def dropped_rows(domains: JobDomains, steps: Sequence[Step], store: ArtifactStore) -> list[Row]:
    """Return what the job did not learn from or score, by reason."""
    rows: list[Row] = [
        {"domain": domain.name, "text": text, "step": None, "reason": reason, "count": count}
        for domain in domains.everything
        for text, reasons in domain.dropped.items()
        for reason, count in reasons.items()
    ]
    for step in steps:
        where: Row = {"domain": None, "text": step.label, "step": step.name}
        rows += [
            where | {"reason": x, "count": y} for x, y in left_out(store.summary(step)).items()
        ]
    return [*rows, *_bad_pair_rows([x for x in steps if isinstance(x, Cleaning)], store)]


def _bad_pair_rows(steps: Iterable[Cleaning], store: ArtifactStore) -> Iterator[Row]:
    """Several steps may have checked samples of one domain."""
    by_domain = defaultdict[Domain, dict[Pair, str]](dict)
    for step in steps:
        by_domain[step.domain] |= step.bad_pairs(store)
    for domain, bad in by_domain.items():
        places = defaultdict[str, list[str]](list)
        for pair, place in domain.files.places_of(bad) if bad else ():
            places[bad[pair]].append(place)
        for reason, lines in places.items():
            where: Row = {"domain": domain.name, "text": "train", "step": None}
            yield where | {"reason": reason, "count": len(lines), "lines": lines}


def left_out(summary: Row) -> dict[str, int]:
    """Return how many pairs a step did not learn from, by reason."""
    return {reason: summary[key] for key, reason in LEFT_OUT.items() if summary.get(key)}


def _described(file: ExampleFile, store: ArtifactStore) -> dict[str, str]:
    path = file.location.path.relative_to(store.output.path)
    return {"path": path.as_posix(), "src": file.src, "tgt": file.tgt}


def _glossaries(run: Run) -> dict[str, Bitext]:
    translations = (each.score.translation for each in run.measurements)
    return {f"{x.system.src}>{x.system.tgt}": x.glossary for x in translations if x.glossary}


def _path_of_terms(terms: Bitext) -> str:
    return f"{TEXTS}/{digest([terms.sources.digest, terms.targets.digest])}.jsonl"


def _path_of(text: Text) -> str:
    return f"{TEXTS}/{text.digest[:20]}.txt"
