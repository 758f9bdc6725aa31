"""Plain decoding beside CTranslate2."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import typer

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.evaluation.scores import score
from domains import domains_in
from harness import Side, Tally, compare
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
) -> None:
    """Translate the test sets in DATA, or the first LINES of each."""
    tests = [domain.test.head(lines) for domain in domains_in(data, src, tgt)]
    default = DecodeSettings()
    with ExitStack() as stack:
        converted = stack.enter_context(tempfile.TemporaryDirectory())
        ct2.convert(model, converted)
        peer = Side(ct2.CTranslate2, converted, model, src, tgt, peer_batch_tokens)
        sides = [(Tally("CTranslate2, int8"), stack.enter_context(peer), default)]
        for name, settings in ({"adaptmt": default} | (SLOWER if every_precision else {})).items():
            side = stack.enter_context(Side(Ours, model, src, tgt, settings))
            sides.append((Tally(name), side, settings))
        for test in tests:
            for tally, side, settings in sides:
                outputs = side.call(tally, "translate", test.sources.lines, settings)
                tally.bleu.append(score(outputs, test.targets.lines, tgt)["bleu"])
    compare("Plain decoding", sum(map(len, tests)), "sentences", [each[0] for each in sides])


if __name__ == "__main__":
    typer.run(main)
