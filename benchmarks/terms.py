"""How many required terms are used, at what BLEU, and what a large glossary costs in time."""

import json
import random
import string
import tempfile
import time
from pathlib import Path

import adaptmt
from adaptmt.data.glossary_file import write_terms
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.report.tables import Table
from adaptmt.translation.glossary import Glossary
from adaptmt.translation.pipeline import Pipeline
from tables import run_as_command, table

LARGE = 50_000


def compare_terms(rows: list[dict], model: str, src: str, tgt: str) -> Table:
    """Each sentence has its own glossary. A term is used if the output has it letter for letter."""
    pipeline = Pipeline(Translator(Model(ModelSource.find(model), src, tgt)))
    measured = []
    for name in ("without", "with"):
        outputs = []
        for row in rows:
            pipeline.glossary = Glossary(row["terms"].items() if name == "with" else (), src, tgt)
            outputs += [each.text for each in pipeline.render([row[src]], DecodeSettings())]
        found = zip(rows, outputs, strict=True)
        used = [x.casefold() in y.casefold() for row, y in found for x in row["terms"].values()]
        bleu = score(outputs, [row[tgt] for row in rows], tgt)["bleu"]
        measured.append([f"{name} a glossary", f"{sum(used)} of {len(used)}", bleu])
    return table([f"{len(rows)} sentences", "terms used", "BLEU"], measured)


def compare_time(lines: list[str], model: str, src: str, tgt: str) -> None:
    """Every term begins with a word of the lines and ends with a made-up one, so none matches."""
    dice, words = random.Random(0), " ".join(lines).split()
    ends = ("".join(dice.choices(string.ascii_lowercase, k=8)) for _ in range(LARGE))
    with tempfile.TemporaryDirectory() as folder:
        write_terms(
            file := Path(folder, "terms.jsonl"), ((f"{dice.choice(words)} {x}", x) for x in ends)
        )
        for name, glossary in [("no glossary", None), (f"{LARGE:,} terms", file)] * 2:
            started, loaded = time.perf_counter(), adaptmt.load(model, src, tgt, glossary=glossary)
            loading = time.perf_counter() - started
            loaded.review(lines)
            translating = time.perf_counter() - started - loading
            print(f"{name}: {loading:.1f} s to load, {translating:.1f} s for {len(lines)} lines")


def measure(
    file: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    first: int = 2,
    timed: bool = False,
) -> Table:
    """FILE has a JSON object a line, with SRC, TGT and `terms`. Every other is used, from FIRST."""
    rows = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    if timed:
        compare_time([row[src] for row in rows], model, src, tgt)
    return compare_terms(rows[first - 1 :: 2], model, src, tgt)


if __name__ == "__main__":
    run_as_command(measure)
