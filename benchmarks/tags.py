"""What tags cost in BLEU, whether they land on their words, and whether they stay well formed."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import adaptmt
from adaptmt.evaluation.scores import score
from adaptmt.report.tables import Table
from tables import run_as_command, table

TAG = re.compile(r"<[^<>]+>")


def stripped(line: str) -> str:
    return " ".join(TAG.sub("", re.sub(r"<[^<>]+/>", " ", line)).split())


def shape(element: ElementTree.Element) -> str:
    """The tree of tags, whatever the order of siblings."""
    return f"{element.tag}{element.attrib}({sorted(map(shape, element))})"


def parsed(line: str) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(f"<line>{line}</line>")
    except ElementTree.ParseError:
        return None


def placement(output: ElementTree.Element, reference: ElementTree.Element) -> Counter[str]:
    """A pair can be judged only if the output has the very words that the reference tags."""
    counts, text = Counter[str](), "".join(output.itertext())
    for theirs in list(reference.iter())[1:]:
        words = "".join(theirs.itertext()).strip()
        if words and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text):
            ours = (x for x in output.iter(theirs.tag) if x.attrib == theirs.attrib)
            counts.update(judged=1, right=any("".join(x.itertext()).strip() == words for x in ours))
    return counts


def measure(
    stems: list[Path],
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    first: int = 2,
    lines: int | None = None,
) -> Table:
    """A stem names two files, STEM.SRC and STEM.TGT. Every other line is used, from FIRST."""
    loaded, rows = adaptmt.load(model, src, tgt), []
    for stem in stems:
        texts = (Path(f"{stem}.{x}").read_text("utf-8").splitlines() for x in (src, tgt))
        pairs = list(zip(*texts, strict=True))[first - 1 :: 2]
        sources, references = zip(*[x for x in pairs if TAG.search(x[0])][:lines], strict=True)
        plain, outputs = loaded.translate(map(stripped, sources)), loaded.translate(sources)
        texts = ([*map(stripped, each)] for each in (plain, outputs))
        bleu = [score(each, [*map(stripped, references)], tgt)["bleu"] for each in texts]
        counts = Counter[str]()
        for row in zip(sources, outputs, references, strict=True):
            source, output, reference = map(parsed, row)
            if source is not None:
                counts.update(lines=1, valid=output is not None and shape(output) == shape(source))
            if output is not None and reference is not None:
                counts += placement(output, reference)
        shares = (x.format_map(counts) for x in ("{right} of {judged}", "{valid} of {lines}"))
        rows.append([stem.name, len(sources), *bleu, *shares])
    columns = "BLEU without the tags", "with them", "pairs on their words", "valid lines"
    return table(["Lines with tags", "lines", *columns], rows)


if __name__ == "__main__":
    run_as_command(measure)
