"""Whether a domain's longest sentences come out whole, from the bare model and from `translate`."""

from pathlib import Path

import typer

from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.translation.pipeline import Pipeline
from adaptmt.translation.segmenting import sentences_of

SHORT = 0.85  # of the length that the domain's references have for so long a source


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    split: str = "test",
    count: int = 50,
    show: bool = False,
) -> None:
    """An output counts as cut by its length alone. --show prints the ends for reading."""
    pairs = [x for x in getattr(Domain(data, src, tgt), split) if not sentences_of(x[0], src)[1:]]
    usual = sum(len(y) for _, y in pairs) / sum(len(x) for x, _ in pairs)
    sources, references = zip(*sorted(pairs, key=lambda each: -len(each[0]))[:count], strict=True)
    translator = Translator(Model(ModelSource.find(model), src, tgt))
    found = Pipeline(translator).render(sources, DecodeSettings())
    bare = [(each, False) for each in translator.translate(sources, DecodeSettings())]
    for name, rows in (
        ("the bare model", bare),
        ("translate", [(x.text, not x.is_whole) for x in found]),
    ):
        are_cut = [len(y) < SHORT * usual * len(x) for x, (y, _) in zip(sources, rows, strict=True)]
        silently = sum(x and not flagged for x, (_, flagged) in zip(are_cut, rows, strict=True))
        flagged, bleu = (
            sum(x for _, x in rows),
            score([x for x, _ in rows], references, tgt)["bleu"],
        )
        print(
            f"{name}: {sum(are_cut)} cut, {silently} silently; {flagged} flagged; BLEU {bleu:.2f}"
        )
    for source, each in zip(sources, found, strict=True) if show else ():
        print(
            f"{len(each.text) / len(source):.2f} ...{source[-90:]}\n     ...{each.text[-110:]}",
            *each.omitted,
        )


if __name__ == "__main__":
    typer.run(main)
