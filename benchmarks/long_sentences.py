"""Whether a domain's longest sentences come out whole, from the bare model and from `translate`."""

from pathlib import Path

from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.report.tables import Table
from adaptmt.translation.pipeline import Pipeline
from adaptmt.translation.segmenting import sentences_of
from tables import run_as_command, table

SHORT = 0.85  # of the length that the domain's references have for so long a source


def measure(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    split: str = "test",
    count: int = 50,
    show: bool = False,
) -> Table:
    """An output counts as cut by its length alone. --show prints the ends for reading."""
    pairs = [x for x in getattr(Domain(data, src, tgt), split) if not sentences_of(x[0], src)[1:]]
    usual = sum(len(y) for _, y in pairs) / sum(len(x) for x, _ in pairs)
    sources, references = zip(*sorted(pairs, key=lambda each: -len(each[0]))[:count], strict=True)
    translator = Translator(Model(ModelSource.find(model), src, tgt))
    found = Pipeline(translator).render(sources, DecodeSettings())
    bare = [(each, False) for each in translator.translate(sources, DecodeSettings())]
    ours, rows = [(each.text, not each.is_whole) for each in found], []
    for name, system in (("the bare model", bare), ("translate", ours)):
        texts, flags = zip(*system, strict=True)
        are_cut = [len(y) < SHORT * usual * len(x) for x, y in zip(sources, texts, strict=True)]
        silently = sum(cut and not flagged for cut, flagged in zip(are_cut, flags, strict=True))
        rows.append([name, sum(are_cut), silently, score(texts, references, tgt)["bleu"]])
    for source, each in zip(sources, found, strict=True) if show else ():
        print(
            f"{len(each.text) / len(source):.2f} ...{source[-90:]}\n     ...{each.text[-110:]}",
            *each.omitted,
        )
    return table([f"The {count} longest sentences", "short", "of those, unflagged", "BLEU"], rows)


if __name__ == "__main__":
    run_as_command(measure)
