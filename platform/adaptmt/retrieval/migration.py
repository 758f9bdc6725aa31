"""Reading the manifest of a datastore of format 2."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from adaptmt.data.formats.reading import holds_pairs
from adaptmt.data.formats.unit import Sides
from adaptmt.data.layout import UNLABELLED, layout_of
from adaptmt.errors import AdaptmtError


def from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Its index holds all the codes, one file holds all the sources, and origins lack `real`."""
    sides = Sides(stored["src"], stored["tgt"])
    real = {x: x and _was_parallel(Path(x), sides) for x in {y["file"] for y in stored["origins"]}}
    origins = [x | {"real": bool(x["post_edit"] or real[x["file"]])} for x in stored["origins"]]
    sources = [stored["sources"]] if stored["sources"] else []
    return stored | {"origins": origins, "sources": sources, "codes": []}


def _was_parallel(origin: Path, sides: Sides) -> bool:
    """`news` may stand for news.de alone, so only the files themselves can show a source side."""
    if origin.name == "train" or holds_pairs(origin):
        return True
    with suppress(AdaptmtError, OSError):
        return origin.name != UNLABELLED and bool(layout_of(origin, sides).unsplit)
    return False
