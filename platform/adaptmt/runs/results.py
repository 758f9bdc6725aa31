"""Rows of results.jsonl and dropped.jsonl, and the records of a job's systems."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from adaptmt.data.text import Text
from adaptmt.methods.shared.domains import JobDomains
from adaptmt.methods.shared.stage import MODEL
from adaptmt.methods.shared.system import Pretrained
from adaptmt.methods.shared.translation import HYPOTHESES
from adaptmt.runs.records import TEXTS, Row, SystemRecord
from adaptmt.runs.run import Run
from adaptmt.storage.files import write_lines
from adaptmt.storage.node_cache import STEPS
from adaptmt.training.example_files import ExampleFile
from adaptmt.translation.rendering import COUNTS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step

# The fields of a system that each of its rows repeats.
REPEATED = "seed", "order", "languages", "stage", "kept", "model", "datastore", "memories"


def systems_of(run: Run, store: ArtifactStore) -> Iterator[SystemRecord]:
    scored = (each.score.translation.system for each in run.measurements)
    directions = sorted({(each.src, each.tgt) for each in scored})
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
            identity=pretrained.name if pretrained else None,
            datastore=f"{STEPS}/{system.datastore.name}" if system.datastore else None,
            memories={name: _described(each.file(store), store) for name, each in buffers.items()},
            decode=asdict(system.decode),
            sampling_seed=system.seed or 0,
        )


def rows_of(run: Run, store: ArtifactStore) -> list[Row]:
    """Return a row for each of a run's scores that is finished."""
    systems, rows = {x.stage: x.model_dump(mode="json") for x in systems_of(run, store)}, []
    variant_of = None if run.method == run.job.method.name else run.job.method.name
    for each in sorted(run.measurements, key=lambda each: each.stage):
        translation = each.score.translation
        if store.is_done(each.score) and store.is_done(translation):
            rows.append(
                {"method": run.method, "variant_of": variant_of}
                | {key: systems[each.stage][key] for key in REPEATED}
                | {"domain": each.domain, "general": each.is_general, "split": each.split}
                | store.summary(each.score)
                | {name: store.summary(translation)[name] for name in COUNTS}
                | {"hypotheses": f"{STEPS}/{translation.name}/{HYPOTHESES}"}
                | {"sources": _path_of(translation.text)}
                | {"references": _path_of(each.score.references)}
            )
    return rows


def write_texts(runs: Iterable[Run], store: ArtifactStore) -> None:
    """Write the sources and references that rows point to, so that a report needs no data."""
    scores = (each.score for run in runs for each in run.measurements)
    texts = {_path_of(x): x for each in scores for x in (each.translation.text, each.references)}
    for path, text in texts.items():
        write_lines(store.output.local / path, text.lines)
        (store.output / path).upload()


def dropped_rows(domains: JobDomains, steps: Iterable[Step], store: ArtifactStore) -> list[Row]:
    """Return what the job did not learn from or score, by reason."""
    rows = [
        {"domain": domain.name, "text": text, "step": None, "reason": reason, "count": count}
        for domain in domains.everything
        for text, reasons in domain.dropped.items()
        for reason, count in reasons.items()
    ]
    for step in steps:
        if count := store.summary(step).get("too_long"):
            where = {"domain": None, "text": step.label, "step": step.name}
            rows.append(where | {"reason": "too long for the model", "count": count})
    return rows


def _described(file: ExampleFile, store: ArtifactStore) -> dict[str, str]:
    path = file.location.path.relative_to(store.output.path)
    return {"path": path.as_posix(), "src": file.src, "tgt": file.tgt}


def _path_of(text: Text) -> str:
    return f"{TEXTS}/{text.digest[:20]}.txt"
