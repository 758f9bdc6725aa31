"""What comes through: the bare model beside `translate`, on test sets and with added markup."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from adaptmt.data.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.report.tables import Table
from adaptmt.translation.pipeline import Pipeline
from domains import domains_in
from tables import run_as_command, table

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


def compare(pairs: Sequence[Pair], translator: Translator) -> list[float]:
    (sources, references), settings = zip(*pairs, strict=True), DecodeSettings()
    bare = translator.translate(sources, settings)
    ours = Pipeline(translator).render(sources, settings)
    unaided = [each._replace(text=text) for each, text in zip(ours, bare, strict=True)]
    sides, language = (unaided, ours), translator.tokenizer.tgt
    bleu = [score([x.text for x in side], references, language)["bleu"] for side in sides]
    alone, counts = (sum((Counter(x.counts) for x in side), Counter()) for side in sides)
    kept = alone["spans_kept"], counts["spans_kept"]
    return [len(pairs), *bleu, counts["spans"], *kept, counts["spans_guessed"]]


def measure(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    split: str = "test",
    lines: int = 500,
) -> Table:
    """DATA is a domain, or a folder of them."""
    translator = Translator(Model(ModelSource.find(model), src, tgt))
    pairs = [x for each in domains_in(data, src, tgt) for x in each.scored(split).head(lines)]
    kinds = {
        "as they are": pairs,
        "with markup": marked_up(pairs),
        "as paragraphs": paragraphs(pairs)[: lines // SENTENCES_A_PARAGRAPH],
    }
    columns = "BLEU, bare", "translate", "spans", "kept, bare", "translate", "by position"
    rows = ([name, *compare(each, translator)] for name, each in kinds.items())
    return table([f"Lines of {split}", "lines", *columns], rows)


if __name__ == "__main__":
    run_as_command(measure)
