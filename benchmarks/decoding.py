"""Plain decoding beside CTranslate2."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import typer

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.evaluation.scores import score
from domains import domains_in
from harness import Side, Tally, compare, cores, medians
from ours import Ours
from peers import ct2

SLOWER = {
    "adaptmt, int8, whole beam": DecodeSettings(precision="int8"),
    "adaptmt, bf16, whole beam": DecodeSettings(precision="bf16"),
    "adaptmt, fp32, whole beam": DecodeSettings(precision="fp32"),
}


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    lines: int | None = None,
    peer_batch_tokens: int = 1024,
    every_precision: bool = False,
    singly: bool = False,
    runs: int = 1,
) -> None:
    """Translate the test sets in DATA, or the first LINES of each, in one call or SINGLY."""
    tests = [domain.test.head(lines) for domain in domains_in(data, src, tgt)]
    sources, default = [line for test in tests for line in test.sources.lines], DecodeSettings()
    references = [line for test in tests for line in test.targets.lines]
    calls = [[each] for each in sources] if singly else [sources]
    ours = {"adaptmt": default} | (SLOWER if every_precision else {})
    with ExitStack() as stack:
        converted = stack.enter_context(tempfile.TemporaryDirectory())
        ct2.convert(model, converted)
        threads = cores() if singly else 1
        peer = Side(ct2.CTranslate2, converted, model, src, tgt, peer_batch_tokens, threads)
        sides = [("CTranslate2, int8", stack.enter_context(peer), default)]
        sides += [
            (name, stack.enter_context(Side(Ours, model, src, tgt, settings)), settings)
            for name, settings in ours.items()
        ]

        def timed(name: str, side: Side, settings: DecodeSettings) -> Tally:
            tally = Tally(name)
            outputs = [x for call in calls for x in side.call(tally, "translate", call, settings)]
            tally.bleu.append(score(outputs, references, tgt)["bleu"])
            return tally

        tallies = medians([[timed(*each) for each in sides] for _ in range(runs)])
    compare("Plain decoding", len(sources), "sentences", tallies)


if __name__ == "__main__":
    typer.run(main)
