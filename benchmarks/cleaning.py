"""How many spoilt pairs the cleaning catches, and how many untouched ones it leaves out."""

import random
from pathlib import Path

from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.methods.shared.cleaning import faults_of
from adaptmt.methods.shared.engine import Engine
from adaptmt.models.source import ModelSource
from adaptmt.report.tables import Number, Table
from domains import domains_in
from tables import run_as_command, table

UNTOUCHED, SPOILT = 200, 40
KINDS = [
    f"of {UNTOUCHED} untouched pairs",
    f"of {SPOILT} with another pair's target",
    f"of {SPOILT} with their sides swapped",
]


def shares_left_out(engine: Engine, domain: Domain) -> list[Number]:
    drawn = random.Random(0).sample(list(domain.train), UNTOUCHED + 2 * SPOILT)
    ours, others = drawn[-2 * SPOILT : -SPOILT], drawn[-SPOILT:]
    misaligned = [(x[0], y[1]) for x, y in zip(ours, others, strict=True)]
    kinds = drawn[:UNTOUCHED], misaligned, [each[::-1] for each in others]
    faults = iter(faults_of(engine, [pair for each in kinds for pair in each]))
    return [Number(sum(bool(next(faults)) for _ in x) / len(x), ".0%") for x in kinds]


def measure(
    data: Path, model: str = "google-t5/t5-small", src: str = "en", tgt: str = "de"
) -> Table:
    """DATA is a domain, or a folder of them."""
    engine = Engine(ModelSource.find(model), model, src, tgt, DecodeSettings(), "auto", "auto")
    shares = {each.name: shares_left_out(engine, each) for each in domains_in(data, src, tgt)}
    return table(["Left out", *shares], zip(KINDS, *shares.values(), strict=True))


if __name__ == "__main__":
    run_as_command(measure)
