"""Documents beside their segments as plain lines."""

import tempfile
import time
from pathlib import Path

import typer

import adaptmt
from adaptmt.data.formats.documents import format_of
from adaptmt.data.formats.unit import Sides
from adaptmt.data.user_file import UserFile


def main(
    files: list[Path], model: str = "google-t5/t5-small", src: str = "en", tgt: str = "de"
) -> None:
    """With an empty MODEL, only the reading and writing are timed."""
    translator = adaptmt.load(model, src, tgt) if model else None
    print(f"{'':24}{'segments':>9}{'format s':>10}{'lines s':>9}{'document s':>12}")
    for path in files:
        segments, file, started = dict[str, None](), UserFile(path), time.perf_counter()
        format_of(file)(
            file, Sides(src, tgt), lambda text, *_, found=segments: found.setdefault(text) or text
        )
        format_of(file)(file, Sides(src, tgt), lambda text, *_: f"x{text}")
        print(f"{path.name:24}{len(segments):9,}{time.perf_counter() - started:10.2f}", end="")
        with tempfile.TemporaryDirectory() as folder:
            (lines := Path(folder, "lines.txt")).write_text("\n".join(segments), encoding="utf-8")
            for each, width in ((lines, 9), (path, 12)) if translator else ():
                started = time.perf_counter()
                translator.translate_file(
                    each, Path(folder, f"out{each.suffix}"), review=Path(folder, "review.csv")
                )
                print(f"{time.perf_counter() - started:{width}.1f}", end="")
        print()


if __name__ == "__main__":
    typer.run(main)
