"""What comes through: the bare model beside `translate`, on test sets and with added markup."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import typer

from adaptmt.data.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.translation.pipeline import Pipeline
from domains import domains_in

STAND_FOR_A_WORD = ["{name}", "%1$s", "{{count}}", "https://example.org/help?page=2", "≥ 5 µg"]
AROUND_A_WORD = ["<b>{}</b>", '<a href="/docs/start">{}</a>', '<g id="1">{}</g>']
SENTENCES_A_PARAGRAPH = 5


def marked_up(pairs: Sequence[Pair]) -> list[Pair]:
    """A word that both sides share, such as a name or a number, becomes or gets markup in both."""
    dice, found = random.Random(0), []
    for pair in pairs:
        source, target = (side.split() for side in pair)
        shared = [x for x in source if x.isalnum() and source.count(x) == target.count(x) == 1]
        if shared := [each for each in shared if not each.islower()]:
            word = dice.choice(shared)
            new = dice.choice([*STAND_FOR_A_WORD, *(x.format(word) for x in AROUND_A_WORD)])
            source[source.index(word)] = target[target.index(word)] = new
            found.append((" ".join(source), " ".join(target)))
    return found


def paragraphs(pairs: Sequence[Pair]) -> list[Pair]:
    whole = [pair for pair in pairs if pair[0][:1].isupper() and pair[0].endswith(".")]
    groups = zip(*[iter(whole)] * SENTENCES_A_PARAGRAPH, strict=False)
    return [(" ".join(x for x, _ in each), " ".join(y for _, y in each)) for each in groups]


def compare(name: str, pairs: Sequence[Pair], translator: Translator) -> None:
    (sources, references), settings = zip(*pairs, strict=True), DecodeSettings()
    times = [time.perf_counter()]
    bare = translator.translate(sources, settings)
    times.append(time.perf_counter())
    ours = Pipeline(translator).render(sources, settings)
    times.append(time.perf_counter())
    print(f"{name}, {len(pairs):,} lines")
    unaided = [each._replace(text=text, guessed=0) for each, text in zip(ours, bare, strict=True)]
    for side, (label, found) in enumerate({"the bare model": unaided, "translate": ours}.items()):
        counts = sum((Counter(each.counts) for each in found), Counter())
        bleu = score([each.text for each in found], references, translator.tokenizer.tgt)["bleu"]
        kept = "{spans_kept} of {spans} kept, {spans_guessed} by position".format_map(counts)
        seconds = times[side + 1] - times[side]
        print(f"  {label:16}{seconds:6.1f} s  BLEU {bleu:5.2f}  {kept}", flush=True)


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    split: str = "test",
    lines: int = 500,
) -> None:
    """DATA is a domain, or a folder of them."""
    translator = Translator(Model(ModelSource.find(model), src, tgt))
    pairs = [x for each in domains_in(data, src, tgt) for x in each.scored(split).head(lines)]
    compare("as they are", pairs, translator)
    compare("with markup", marked_up(pairs), translator)
    compare("as paragraphs", paragraphs(pairs)[: lines // SENTENCES_A_PARAGRAPH], translator)


if __name__ == "__main__":
    typer.run(main)
