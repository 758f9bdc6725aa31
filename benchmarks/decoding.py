"""Our beam search beside transformers' `generate`, in one process and on one core.

python benchmarks/decoding.py DOMAIN_DIR [--model M] [--src en] [--tgt de] [--lines 200]
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import typer

from adaptmt.corpus.domain import Domain
from adaptmt.decoding.search import EXTRA_TOKENS, DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource

GENERATE_BATCH = 16


def generate(model: Model, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
    vocabulary, found = model.vocabulary, {}
    sources = vocabulary.encode_sources(lines)
    by_length = sorted(range(len(lines)), key=lambda index: len(sources[index]))
    for first in range(0, len(lines), GENERATE_BATCH):
        batch = by_length[first : first + GENERATE_BATCH]
        inputs = {"input_ids": [sources[index] for index in batch]}
        outputs = model.pretrained.generate(
            **vocabulary.tokenizer.pad(inputs, return_tensors="pt"),
            num_beams=settings.beam,
            length_penalty=settings.length_penalty,
            early_stopping=False,
            max_new_tokens=int(settings.max_length_ratio * len(sources[batch[-1]])) + EXTRA_TOKENS,
            forced_bos_token_id=vocabulary.start[1] if len(vocabulary.start) > 1 else None,
        )
        found.update(zip(batch, map(vocabulary.decode, outputs.tolist()), strict=True))
    return [found[index] for index in range(len(lines))]


def main(
    domain: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    lines: int = 200,
) -> None:
    torch.set_num_threads(1)
    test, settings = Domain(domain, src, tgt).test.head(lines), DecodeSettings()
    loaded, reduced = (Model(ModelSource.find(model), src, tgt) for _ in range(2))
    reduced.pretrained.to(torch.bfloat16)
    cpu = torch.device("cpu")
    systems: dict[str, Callable[[Sequence[str], DecodeSettings], list[str]]] = {
        "generate fp32": partial(generate, loaded),
        "generate bf16": partial(generate, reduced),
        "adaptmt fp32": Translator(loaded, "fp32", cpu).translate,
        "adaptmt bf16": Translator(loaded, "bf16", cpu).translate,
    }
    print(f"{'':14} sentences/s   BLEU  lines equal to generate fp32")
    first: list[str] = []
    for name, translate in systems.items():
        started = time.perf_counter()
        outputs = translate(test.sources.lines, settings)
        speed, first = len(test) / (time.perf_counter() - started), first or outputs
        bleu = score(outputs, test.targets.lines, tgt)["bleu"]
        equal = sum(a == b for a, b in zip(outputs, first, strict=True))
        print(f"{name:14} {speed:11.1f} {bleu:6.1f}  {equal} of {len(test)}")


if __name__ == "__main__":
    typer.run(main)
