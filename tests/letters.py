"""A step that needs no model: a file for each letter of a word."""

from dataclasses import dataclass
from functools import partial

from adaptmt.experiments.step import Part, Step
from adaptmt.experiments.store import summary_of


@dataclass(frozen=True, eq=False)
class Letters(Step):
    kind = "letters"

    word: str
    after: Step | None = None

    def parts(self, root):
        return [Part(self.folder(root) / each, partial(_write, each)) for each in self.word]

    def finish(self, root, parts):
        before = summary_of(self.after, root)["text"] if self.after else ""
        return {"text": before + "".join(part.target.read_text() for part in parts)}


def _write(letter, path):
    path.write_text(letter)
