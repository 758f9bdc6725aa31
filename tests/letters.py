"""A step that needs no model: a file for each letter of a word."""

from dataclasses import dataclass
from functools import partial

from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task


@dataclass(frozen=True, eq=False)
class Letters(Step):
    kind = "letters"

    word: str
    after: Step | None = None

    def tasks(self, store):
        return [Task(partial(_write, each), each) for each in self.word]

    def finish(self, store, results):
        before = store.summary(self.after)["text"] if self.after else ""
        return {"text": before + "".join(results)}


class LongLetters(Letters):
    trains = True


def _write(letter, target):
    target.write_text(letter)
    return letter
