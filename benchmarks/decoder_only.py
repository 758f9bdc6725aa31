"""A decoder-only model beside CTranslate2 and llama.cpp, whose server must be on the PATH."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import typer

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from domains import domains_in
from harness import Side, Tally, compare
from ours import Ours
from peers import ct2, llama_cpp


def main(
    data: Path,
    model: str,
    src: str = "de",
    tgt: str = "en",
    lines: int | None = None,
    peer_batch_tokens: int = 1024,
    peer_slots: int = 16,
) -> None:
    """Translate the test sets in DATA, or the first LINES of each, with a merged MODEL."""
    tests = [domain.test.head(lines) for domain in domains_in(data, src, tgt)]
    with tempfile.TemporaryDirectory() as folder:
        ct2.convert(model, folder)
        llama_cpp.convert(Model(ModelSource.find(model), src, tgt), file := f"{folder}/model.gguf")
        for settings in (DecodeSettings(beam=1), DecodeSettings()):
            sides: dict[str, Sequence[object]] = {
                "CTranslate2, int8": (ct2.Generator, folder, model, src, tgt, peer_batch_tokens),
                "llama.cpp, Q8_0": (llama_cpp.LlamaCpp, file, model, src, tgt, peer_slots),
                "adaptmt, the model alone": (Ours, model, src, tgt, settings),
                "adaptmt": (Ours, model, src, tgt, settings),
            }
            tallies = [Tally(x) for x in sides if settings.beam == 1 or "llama" not in x]
            for tally in tallies:
                with Side(*sides[tally.name]) as side:
                    method = "translate_bare" if "alone" in tally.name else "translate"
                    for test in tests:
                        outputs = side.call(tally, method, test.sources.lines, settings)
                        tally.bleu.append(score(outputs, test.targets.lines, tgt)["bleu"])
            compare(f"Beam {settings.beam}", sum(map(len, tests)), "sentences", tallies)


if __name__ == "__main__":
    typer.run(main)
