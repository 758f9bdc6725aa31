"""How many spoilt pairs the cleaning catches, and how many untouched ones it leaves out.

python benchmarks/cleaning.py DOMAINS
"""

import random
import sys
import time
from pathlib import Path

from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.methods.shared.cleaning import faults_of
from adaptmt.methods.shared.engine import Engine
from adaptmt.models.source import ModelSource

MODEL, UNTOUCHED, SPOILT = "google-t5/t5-small", 200, 40


def main(domains: str) -> None:
    engine = Engine(ModelSource.find(MODEL), MODEL, "en", "de", DecodeSettings(), "auto", "auto")
    for folder in sorted(Path(domains).iterdir()):
        pairs = list(Domain(folder, "en", "de").train)
        drawn = random.Random(0).sample(pairs, UNTOUCHED + 2 * SPOILT)
        ours, others = drawn[-2 * SPOILT : -SPOILT], drawn[-SPOILT:]
        kinds = {
            "untouched": drawn[:UNTOUCHED],
            "another pair's target": [(x[0], y[1]) for x, y in zip(ours, others, strict=True)],
            "sides swapped": [each[::-1] for each in others],
        }
        started = time.monotonic()
        faults = iter(faults_of(engine, [pair for each in kinds.values() for pair in each]))
        shares = {k: sum(bool(next(faults)) for _ in x) / len(x) for k, x in kinds.items()}
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        print(f"{folder.name}: {listed}; {len(drawn) / (time.monotonic() - started):.0f} pairs/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
