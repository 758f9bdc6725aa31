"""Fine-tuning beside `Seq2SeqTrainer`, and SCD's last stage beside its paper's recipe.

The last domain is the new one. To save training the stages before it, the teacher is the model
fine-tuned on the other domains together.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import typer

from adaptmt.data.domain import Domain
from adaptmt.data.text import Pair
from adaptmt.decoding.precision import default_device, in_floats
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.methods import scd
from adaptmt.methods.scd import ScdSettings
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.location import Location
from adaptmt.training import loop
from adaptmt.training.batches import Batches
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import TeacherCache
from adaptmt.training.terms import Objective
from domains import domains_in
from harness import Side, Tally, compare
from peers import trainer
from peers.recipe import Recipe


class Learner:
    """Each way to train, from one model on the same pairs."""

    def __init__(self, model: str, domains: Sequence[Domain], settings: TrainSettings) -> None:
        self.direction, self.settings = (domains[0].src, domains[0].tgt), settings
        self.model = self._load(model)
        self.examples = self.model.tokenizer.examples(x for each in domains for x in each.train)
        self.student = Student(self.model, Batches(self.examples, settings, 0))
        self.scratch = tempfile.TemporaryDirectory()

    def fine_tune(self) -> tuple[int, int]:
        """Returns the sentences and the target tokens that it trained on."""
        self._train(self.student.fine_tuning())
        steps = map(self.student.batches.draw, range(self.settings.steps))
        seen = [example for step in steps for batch in step for example in batch]
        return len(seen), sum(len(each.target) for each in seen)

    def fine_tune_with_trainer(self, sentences: int) -> int:
        return trainer.fine_tune(self.model, self.examples, self.settings, sentences)

    def scd(self, new_domain: str, old: Sequence[list[Pair]]) -> float:
        """Returns the seconds that it took to run both teachers, before the first step."""
        started, files = time.perf_counter(), []
        precision = in_floats(self.settings.precision, default_device())
        teachers = [Translator(each, precision) for each in (self.model, self._load(new_domain))]
        for number, pairs in enumerate(old):
            files.append(
                [ExampleFile(Location(Path(self.scratch.name, str(number))), *self.direction)]
            )
            TeacherCache.prepare(
                teachers[0].tokenizer.examples(pairs), teachers[0], teachers[1], "mean"
            ).save(files[-1][0].location.path)
        del teachers
        seconds = time.perf_counter() - started
        self._train(scd.objective(self.student, files, ScdSettings(beta=0.5)))
        return seconds

    def scd_by_recipe(self, new_domain: str, old: Sequence[list[Pair]]) -> None:
        recipe = Recipe(self.model.pretrained, self._load(new_domain).pretrained, self.settings)
        recipe.train(self.examples, [self.model.tokenizer.examples(each) for each in old])

    def translate(self, texts: Sequence[Sequence[str]]) -> list[list[str]]:
        translator = Translator(self.model)
        return [translator.translate(each, DecodeSettings()) for each in texts]

    def save(self, folder: str) -> None:
        self.model.save(Path(folder))

    def _load(self, model: str) -> Model:
        return Model(ModelSource.find(model), *self.direction)

    def _train(self, objective: Objective) -> None:
        checkpoint = Location(Path(self.scratch.name, "checkpoint"))
        loop.train(self.model.network, objective, self.settings, 0, checkpoint)


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    steps: int = 150,
    lines: int | None = None,
    unlabelled: int = 500,
    new: str | None = None,
) -> None:
    """Train on the domains in DATA, with NEW last, and score the first LINES of each test set."""
    *old, last = sorted(domains_in(data, src, tgt), key=lambda each: each.name == new)
    settings = TrainSettings(steps=steps, warmup_steps=max(1, steps // 5), dropout=0.0)

    def judge(side: Side, tally: Tally, domains: Sequence[Domain]) -> None:
        tests = [each.test.head(lines) for each in domains]
        outputs = side.call(None, "translate", [each.sources.lines for each in tests])
        for found, test in zip(outputs, tests, strict=True):
            tally.bleu.append(score(found, test.targets.lines, tgt)["bleu"])

    with tempfile.TemporaryDirectory() as single, tempfile.TemporaryDirectory() as teacher:
        tuning, theirs = Tally("adaptmt, fine-tuning"), Tally("Seq2SeqTrainer")
        with Side(Learner, model, [last], settings) as side:
            sentences, tokens = side.call(tuning, "fine_tune")
            judge(side, tuning, [last])
            side.call(None, "save", single)
        with Side(Learner, model, [last], settings) as side:
            size = round(sentences / steps / settings.batches_per_step)
            their_tokens = side.call(theirs, "fine_tune_with_trainer", size)
            theirs.seconds *= tokens / their_tokens  # it counts sentences, and we tokens
            judge(side, theirs, [last])
        compare(f"Fine-tuning on {last.name}", tokens, "tokens", [theirs, tuning])

        with Side(Learner, model, old, settings) as side:
            side.call(None, "fine_tune")
            side.call(None, "save", teacher)
            sources = [each.unlabelled.lines[:unlabelled] for each in old]
            outputs = side.call(None, "translate", sources)
        taught = [list(zip(*each, strict=True)) for each in zip(sources, outputs, strict=True)]
        recipe, whole = Tally("the paper's recipe"), Tally("adaptmt, with its teachers' pass")
        with Side(Learner, teacher, [last], settings) as side:
            teaching = side.call(whole, "scd", single, taught)
            judge(side, whole, [*old, last])
        with Side(Learner, teacher, [last], settings) as side:
            side.call(recipe, "scd_by_recipe", single, taught)
            judge(side, recipe, [*old, last])
    stepping = replace(whole, name="adaptmt, SCD's steps", seconds=whole.seconds - teaching)
    compare(f"SCD at stage {len(old) + 1}", steps, "steps", [recipe, whole, stepping])
    costs = [replace(each, bleu=[]) for each in (stepping, tuning)]
    compare("The cost of SCD", steps, "steps", costs)


if __name__ == "__main__":
    typer.run(main)
