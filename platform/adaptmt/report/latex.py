"""LaTeX, in which users' text stays text."""

from collections.abc import Iterable, Sequence

ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After the end of a row, these two would be read as its options.
    | {"[": "{[}", "*": "{*}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
    # LaTeX's default font encoding lacks these.
    | {"\u201e": ",,", "\u201a": ",", "\u00ab": "``", "\u00bb": "''"}
)
# It shrinks a table that is wider than the line, if the document loads graphicx.
SHRUNK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\setbox0\hbox{\resizebox{\linewidth}{!}{\box0}}\fi\fi"
)


def escaped(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def tabular(layout: str, head: Sequence[str], body: Iterable[Sequence[str]], note: str = "") -> str:
    """The cells and the note are LaTeX already."""
    first, *rows = (" & ".join(row) + r" \\" for row in (head, *body))
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.",
        rf"{{\small\setlength{{\tabcolsep}}{{4pt}}\sbox0{{\begin{{tabular}}{{{layout}}}",
        *(r"\toprule", first, r"\midrule", *rows, r"\bottomrule"),
        rf"\end{{tabular}}}}{SHRUNK}\noindent\usebox0\par}}",
        *[rf"{{\smallskip\footnotesize\raggedright {note}\par}}"] * bool(note),
    ]
    return "\n".join([*lines, ""])
